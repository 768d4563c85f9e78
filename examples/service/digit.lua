-- For wrk: each request asks models/digits.onnx about one drawn digit.
local row = "0, 0, 0, 1, 1, 0, 0, 0"
wrk.method = "POST"
wrk.body = '{"image": {"shape": [1, 1, 8, 8], "data": [' .. string.rep(row .. ", ", 7) .. row .. "]}}"
