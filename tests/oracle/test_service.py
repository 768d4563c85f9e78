"""The example service, on a free loopback port."""

import json
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import numpy as np
import onnx
import pytest

from support import AMPC, ROOT, assert_close, f32, onnxruntime_session

SERVICE = AMPC.parent / "examples" / "ampc-service"
DIGITS = ROOT / "models" / "digits.onnx"
LIMIT = 4 << 20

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
        return closing(HTTPConnection(self.host, self.port, timeout=60))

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
            assert process.wait(60) == 0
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
        (request_of(image=[1.0]), "expected rank 4"),
        (request_of(imag=[1.0]), "did you mean 'image'?"),
        (request_of(image=np.full((1, 1, 8, 8), 1e300)), "too large for fp32"),
    ],
    ids=lambda value: value[:24],
)
def test_it_explains_a_bad_request(digits, body, words):
    status, answer = digits.ask("POST", "/infer", body)
    assert status == 400 and words in answer["error"]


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
