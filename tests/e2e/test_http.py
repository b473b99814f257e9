"""pgstored --http."""

import contextlib
import http.client
import json

import pytest
from harness.wire import Connection


@pytest.fixture
def port(cluster, request):
    daemon = cluster.start_daemon("--http", "127.0.0.1:0", *getattr(request, "param", ()))
    return int(daemon.expect(r"^http on 127\.0\.0\.1:(\d+)")[1])


def fetch(port, path, method="GET"):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request(method, path)
        response = connection.getresponse()
        return response.status, response.headers, response.read().decode()
    finally:
        connection.close()


def test_it_serves_the_page_the_result_and_metrics(cluster, port):
    assert json.loads(fetch(port, "/result.json")[2])["state"] == "idle"
    assert fetch(port, "/")[0] == fetch(port, "/metrics")[0] == 200
    cluster.start(2)
    first, second = (cluster.run("mapping").json["run"] for _ in range(2))

    status, headers, page = fetch(port, "/")
    assert status == 200 and headers.get_content_type() == "text/html"
    assert second in page and "refresh" in page
    assert "default-src 'none'" in headers["Content-Security-Policy"]
    assert json.loads(fetch(port, "/result.json")[2])["run"] == second
    result = json.loads(fetch(port, f"/result.json?x=1&run={first}")[2])
    assert (result["run"], result["verdict"]) == (first, "pass")
    assert "# TYPE pgstore_" in fetch(port, "/metrics")[2]


def test_clients_that_ask_at_once_each_get_their_own_page_though_others_leave(port):
    paths = ["/result.json", "/metrics", "/"] * 8
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(Connection(port)) for _ in paths]
        for client, path in zip(clients, paths, strict=True):
            with Connection(port) as impatient:
                impatient.send(b"GET / HTTP/1.1\r\n\r\n")
            client.send(f"GET {path} HTTP/1.1\r\n\r\n".encode())
        starts = [client.rest().partition(b"\r\n\r\n")[2][:1] for client in clients]
    assert starts == [b"{", b"#", b"<"] * 8


def test_it_is_read_only_and_has_nothing_else(port):
    for method in ("POST", "PUT", "DELETE"):
        status, headers, _ = fetch(port, "/result.json", method)
        assert (status, headers["Allow"]) == (405, "GET, HEAD")
    for path in ("/key", "/../key", "/?run=none", "/?run=<script>"):
        status, _, body = fetch(port, path)
        assert status == 404 and "<script>" not in body
    with Connection(port) as client:
        client.send(b"HEAD /result.json HTTP/1.0\r\n\r\n")
        assert client.rest().endswith(b"\r\n\r\n")


@pytest.mark.parametrize("port", [("--handshake-timeout", "2s")], indirect=True)
def test_requests_are_bounded_in_size_and_time(cluster, port):
    with Connection(port) as slow, Connection(port) as large, Connection(port) as garbled:
        slow.send(b"GET / HTTP/1.1\r\n")
        large.offer(b"GET / HTTP/1.1\r\nCookie: " + b"x" * 20_000)
        garbled.send(b"GET\r\n\r\n")
        assert garbled.rest().startswith(b"HTTP/1.1 400")
        assert large.rest() == slow.rest() == b""
    cluster.daemon.expect("headers are over the limit")
    cluster.daemon.expect("did not finish its request")
    assert fetch(port, "/result.json")[0] == 200
