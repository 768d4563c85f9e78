"""The example service, on a free loopback port."""

import json
import re
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import onnx
import pytest

from support import AMPC, IS_SANITIZED, ROOT, assert_close, f32, onnxruntime_session

SERVICE = AMPC.parent / "examples" / "ampc-service"
DIGITS = ROOT / "models" / "digits.onnx"
LIMIT = 4 << 20
CONNECTIONS = 256
# Less than the 30 s after which the service drops silent clients anyway.
PATIENCE = 20
HALF_A_REQUEST = b"POST /infer HTTP/1.1\r\nHost: a\r\nContent-Length: 100\r\n\r\n{"

# Squares `x` in fp16, `trips` times.
SQUARING = """
<ir_version: 8, opset_import: ["": 17]>
model (int64 trips, float[N] x) => (float[N] y) {
    half = Cast<to = 10>(x)
    last = Loop(trips, , half) <body = body (int64 i, bool goes, float16[N] state)
                                       => (bool goes_on, float16[N] next) {
        goes_on = Identity(goes)
        next = Mul(state, state)
    }>
    y = Cast<to = 1>(last)
}
"""


class Service:
    def __init__(self, process):
        self.process = process
        self.host, port = process.stdout.readline().split()[-1].split(":")
        assert self.host == "127.0.0.1"
        self.port = int(port)

    def connect(self):
        return closing(HTTPConnection(self.host, self.port, timeout=PATIENCE))

    def send(self, message):
        client = socket.create_connection((self.host, self.port), PATIENCE)
        client.sendall(message)
        return client

    def megabytes(self, kind):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{kind}:\s*(\d+)", status)[1]) / 1024

    def ask(self, method, path, body=None):
        with self.connect() as connection:
            connection.request(method, path, body)
            return answer_on(connection)

    def infer(self, **inputs):
        return self.ask("POST", "/infer", request_of(**inputs))


def request_of(**inputs):
    return json.dumps(
        {name: {"shape": np.shape(x), "data": np.ravel(x).tolist()} for name, x in inputs.items()}
    )


def post(body):
    return f"POST /infer HTTP/1.1\r\nHost: a\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def answer_on(connection):
    response = connection.getresponse()
    return response.status, json.load(response)


@contextmanager
def serving(model, *settings):
    command = SERVICE, model, "port=0", *settings
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Service(process)
            process.terminate()
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()


@pytest.fixture(scope="module")
def digits():
    with serving(DIGITS, "dtype=fp16") as service:
        yield service


@pytest.fixture
def squaring(tmp_path):
    onnx.save(onnx.parser.parse_model(SQUARING), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_it_describes_its_model(digits):
    status, ports = digits.ask("GET", "/model")
    assert status == 200
    assert ports["inputs"] == [{"name": "image", "type": "fp32", "shape": ["batch", 1, 8, 8]}]
    assert digits.ask("GET", "/infer")[0] == 404


def test_it_answers_many_clients_as_onnxruntime_does(digits):
    images = np.load(DIGITS.with_suffix(".npz"))["image"]
    (expected,) = onnxruntime_session(onnx.load(DIGITS)).run(None, {"image": images})
    with ThreadPoolExecutor(8) as clients:
        answers = clients.map(lambda count: digits.infer(image=images[:count]), range(1, 33))
    for count, (status, outputs) in enumerate(answers, 1):
        assert status == 200
        got = f32(outputs["probabilities"]["data"]).reshape(outputs["probabilities"]["shape"])
        assert_close(got, expected[:count], atol=5e-3)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("", "not JSON"),
        ("[]", "expected an object"),
        ("{}", "input 'image': it is missing"),
        ('{"image": 3}', "it needs the lists"),
        ('{"image": {"shape": [1, 1, 8, 8], "data": [1]}}', "does not match the length"),
        ('{"image": {"shape": [-1], "data": []}}', "not a size"),
        ('{"image": {"shape": [4294967296, 4294967296], "data": []}}', "not a size"),
        ('{"image": {"shape": [1], "data": ["a"]}}', "does not fit its type"),
        ('{"image": {"shape": [1], "data": [1,]}}', "not JSON"),
        ('{"image": {"shape": [2], "data": [1 2]}}', "not JSON"),
        ('{"image": {"shape": [1], "data": [1]}', "not JSON"),
        ('{"image": {"shape": [1], "data": [1]}} 1', "not JSON"),
        ("{1: 2}", "not JSON"),
        ('{"image": {"shape": [1], "data": [1], "data": [1]}}', "a key twice"),
        (request_of(**{f"x{i}": 1 for i in range(65)}), "up to 64 inputs"),
        ("{" + ",".join(['"image": {"shape": [], "data": [1]}'] * 2) + "}", "twice"),
        (request_of(image=[1.0]), "expected rank 4"),
        (request_of(imag=[1.0]), "did you mean 'image'?"),
        (request_of(image=np.full((1, 1, 8, 8), 1e300)), "too large for fp32"),
    ],
    ids=lambda value: value[:24],
)
def test_it_explains_a_bad_request(digits, body, words):
    status, answer = digits.ask("POST", "/infer", body)
    assert status == 400 and words in answer["error"]


def test_it_takes_json_however_it_is_laid_out(squaring):
    body = """ {"\\u0078" : {"data" : [ 1.5e0 ,-2\r\n], "note": {"data": ["]}"]}, "shape":[2]},
        "trips":{"shape":[],"data":[1]}}\n"""
    with serving(squaring) as service:
        assert service.ask("POST", "/infer", body) == (
            200,
            {"y": {"shape": [2], "data": [2.25, 4]}},
        )
        assert service.infer(trips=1, x=[]) == (200, {"y": {"shape": [0], "data": []}})


@pytest.mark.parametrize(
    "folder", ["secret", "secret: \a: secret", "/".join(["secret" * 40] * 3)], ids=len
)
def test_its_errors_leave_out_the_path(squaring, folder):
    (path := squaring.parent / folder / "secret.onnx").parent.mkdir(parents=True)
    with serving(squaring.rename(path), "max-memory=1M") as service:
        assert service.infer(trips=1)[1]["error"].startswith("input 'x': it is missing")
        for x in [2.0], np.ones(300_000, int):
            assert "secret" not in service.infer(trips=4, x=x)[1]["error"]


def test_it_limits_the_size_of_a_request(digits):
    body = request_of(image=np.zeros((1, 1, 8, 8))).encode().ljust(LIMIT)
    with digits.connect() as connection:
        connection.request("POST", "/infer", headers={"Content-Length": LIMIT + 1})
        assert answer_on(connection)[0] == 413
    with pytest.raises(ConnectionError):
        digits.ask("POST", "/infer", iter([body, b" "]))  # in chunks
    assert digits.ask("POST", "/infer", body)[0] == 200


def test_it_outlives_an_overflow_a_timeout_and_a_lack_of_memory(squaring):
    with serving(squaring, "timeout=1", "max-memory=1M") as service:
        status, answer = service.infer(trips=4, x=[2.0])
        assert status == 422 and "overflows fp16 with the value 65536" in answer["error"]
        status, answer = service.infer(trips=2**62, x=[1.0])
        assert status == 503 and "timeout" in answer["error"]
        status, answer = service.infer(trips=1, x=np.ones(300_000, int))
        assert status == 503 and "max-memory" in answer["error"]
        assert service.infer(trips=3, x=[2.0]) == (200, {"y": {"shape": [1], "data": [256]}})


def test_it_outlives_clients_that_hang_up(squaring):
    with serving(squaring, "timeout=1000") as service:
        for _ in range(2 * CONNECTIONS):
            service.send(HALF_A_REQUEST).close()
        assert service.infer(trips=1, x=[2.0])[0] == 200
        with service.send(b""):
            for _ in range(8):
                service.send(post(request_of(trips=2**62, x=[1.0]))).close()
            assert service.infer(trips=1, x=[2.0])[0] == 200
            service.process.terminate()


def test_a_lone_client_may_close_its_sending_side(squaring):
    endless = post(request_of(trips=2**62, x=[1.0]))
    with serving(squaring, "timeout=0.2") as service, service.send(endless) as client:
        client.shutdown(socket.SHUT_WR)
        assert b"timeout" in client.makefile("rb").read()


def test_stalled_clients_make_room_for_others():
    with ExitStack() as stalled, serving(DIGITS) as service:
        for i in range(CONNECTIONS):
            stalled.enter_context(service.send([b"", b"POST /in", HALF_A_REQUEST][i % 3]))
        assert service.ask("GET", "/model")[0] == 200


def test_it_stops_with_every_connection_taken():
    with ExitStack() as idle, serving(DIGITS) as service:
        for _ in range(CONNECTIONS):
            connection = idle.enter_context(service.connect())
            connection.request("GET", "/model")
            answer_on(connection)


@pytest.mark.skipif(IS_SANITIZED, reason="it is about resident memory")
def test_a_request_takes_little_memory_and_gives_it_back(squaring):
    with serving(squaring) as service:
        before = service.megabytes("VmRSS")
        junk = "[" + "{}," * (LIMIT // 3 - 20) + "{}]"
        for template in "%s", '{"x": {"shape": %s}}', '{"x": {"data": %s}}', '{"x": {"a": %s}}':
            assert service.ask("POST", "/infer", template % junk)[0] == 400
        assert service.megabytes("VmHWM") - before < 16
        body = request_of(trips=1, x=[3] * 10**6)
        assert service.ask("POST", "/infer", body)[1]["y"]["data"] == [9] * 10**6
        assert service.megabytes("VmHWM") - before < 50
        assert eventually(lambda: service.megabytes("VmRSS") - before < 4)
        assert service.infer(trips=1, x=[2.0])[1]["y"]["data"] == [4]


def test_a_signal_cancels_what_is_running_and_ends_it(squaring):
    body = request_of(trips=2**62, x=[1.0]).encode()
    with serving(squaring, "timeout=1000") as service, service.connect() as connection:
        # The go-ahead shows that the request is open before the signal comes.
        headers = {"Content-Length": len(body), "Expect": "100-continue"}
        connection.request("POST", "/infer", headers=headers)
        assert connection.sock.recv(100).startswith(b"HTTP/1.1 100")
        connection.send(body)
        service.process.send_signal(signal.SIGINT)
        status, answer = answer_on(connection)
        assert status == 503 and "cancelled" in answer["error"]
        assert service.process.wait(60) == 0


@pytest.mark.parametrize("setting", ["port=65536", "address=nowhere", "dtyp=fp16", "timeout"])
def test_it_refuses_a_bad_setting(setting):
    done = subprocess.run(
        [SERVICE, DIGITS, "port=0", setting], capture_output=True, text=True, timeout=60
    )
    assert done.returncode == 1 and setting.partition("=")[0] in done.stderr
