"""The server's life, forks, signals and a failover."""

import os
import pickle
import select
import signal
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

import qstate
from qstate import Node, errors

Rows = list[dict[str, object]]


def is_listening(address: str) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(address.split(":")[1]))) == 0


def test_a_jobs_errors_are_raised_with_their_lines(job: str) -> None:
    with pytest.raises(errors.BadRequest, match=r"line 4.*summ"):
        qstate.start(job.replace("sum(", "summ("))


def test_a_job_that_is_no_toml_leaves_no_files(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(TypeError):
        qstate.start({"name": None})
    assert not any(tmp_path.iterdir())


def test_state_lasts_in_a_data_dir_and_paths_start_at_the_working_directory(
    job: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.chdir(tmp_path)
    Path("in.csv").write_text("card,at\nc1,2025-01-01\n")
    with qstate.start("source = { type = 'file', path = 'in.csv' }\n" + job, data_dir="d") as node:
        assert next(node.watch("pay", "card", "c1")).value["n"] == 1
    assert not is_listening(node.address)
    with qstate.start(data_dir="d") as node:
        assert node.get("pay", "card", "c1").value["n"] == 1


def test_the_server_and_its_files_go_when_python_is_killed(tmp_path: Path) -> None:
    program = "import qstate; node = qstate.start(); print(node.address, flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", program],
        env={"TMPDIR": tmp_path} | {"PYTHONPATH": os.environ["PYTHONPATH"]},
        **pipes,
    ) as python:
        address = python.stdout.readline().strip()
        assert is_listening(address) and any(tmp_path.iterdir())
        python.kill()
    deadline = time.monotonic() + 60
    while is_listening(address) or any(tmp_path.iterdir()):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_client_works_on_both_sides_of_a_fork(node: Node, payments: Rows) -> None:
    if (child := os.fork()) == 0:
        try:
            os._exit(node.post("pay", payments).accepted)
        finally:
            os._exit(99)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
    assert node.get("pay", "card", "c1").value["n"] == 4


def test_a_pickled_node_is_only_a_client(node: Node) -> None:
    with pickle.loads(pickle.dumps(node)) as copy:
        assert copy.get("pay", "card", "c1").value["n"] == 2
    assert is_listening(node.address)


def test_a_watch_outlasts_a_race_to_connect(
    node: Node, payments: Rows, monkeypatch: pytest.MonkeyPatch
) -> None:
    client, connect = qstate.Client(node.address), qstate._native.Connection
    changes = client.watch("pay", "card", "c2")

    def connect_after_the_watch(*settings: object) -> object:
        monkeypatch.undo()
        next(changes)
        return connect(*settings)

    monkeypatch.setattr(qstate._native, "Connection", connect_after_the_watch)
    client.post("pay", payments)
    assert next(changes).value["n"] == 2


def test_other_threads_run_during_a_wait_and_ctrl_c_ends_it(node: Node) -> None:
    # Python sets no handler in a shell's background job.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        next(node.watch("pay", "card", "nobody"))
    assert node.get("pay", "card", "c2").value["n"] == 1


def test_the_programs_are_installed_and_need_no_library_from_outside(node: Node) -> None:
    command = [Path(sys.executable).with_name("qstate"), "--server", node.address, "jobs"]
    assert "pay" in subprocess.check_output(command, text=True)
    package = Path(qstate.__file__).parent
    for line in subprocess.check_output(
        ["ldd", package / "_bundle/bin/qstate-server"], text=True
    ).splitlines():
        assert (
            "=>" not in line
            or str(package) in line
            or line.split(".so")[0].strip() in {"libc", "libm", "libdl", "librt", "libpthread"}
        )


def test_reads_and_posts_go_on_through_a_failover(job: str, payments: Rows) -> None:
    name = f"python-{uuid.uuid4().hex}"
    flags = [
        f"--cluster-name={name}",
        f"--etcd={os.environ['ETCD_URLS']}",
        f"--kafka={os.environ['KAFKA_BROKERS']}",
        f"--checkpoints={os.environ['CHECKPOINTS_URL']}/{name}",
    ]
    with ExitStack() as nodes:
        first = nodes.enter_context(qstate.start(job, flags=flags))
        second = nodes.enter_context(qstate.start(flags=flags))
        client = qstate.Client(f"{first.address},{second.address}", timeout=60)
        client.post("pay", payments)
        os.kill(first.pid, signal.SIGKILL)
        assert client.get("pay", "card", "c1").value["n"] == 2
        client.post("pay", payments)
        assert [it.value["n"] for it in client.scan("pay", "card")] == [4, 2]


def test_a_long_post_counts_once_though_its_connection_breaks(node: Node) -> None:
    broken = threading.Event()

    class Relay(socketserver.BaseRequestHandler):
        """It drops the first connection that has carried 2 MB."""

        def handle(self) -> None:
            with socket.create_connection(("127.0.0.1", int(node.address.split(":")[1]))) as own:
                other, carried = {own: self.request, self.request: own}, 0
                while data := (ready := select.select(other, [], [])[0][0]).recv(1 << 16):
                    other[ready].sendall(data)
                    if (carried := carried + len(data)) > 2_000_000 and not broken.is_set():
                        return broken.set()

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads = True
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        with qstate.Client(f"127.0.0.1:{relay.server_address[1]}", timeout=60) as client:
            client.post("pay", [{"card": "c3", "at": "2025-01-02", "note": "x" * 200}] * 20_000)
        relay.shutdown()
    assert broken.is_set() and node.get("pay", "card", "c3").value["n"] == 20_000


def test_tls(job: str, tmp_path: Path) -> None:
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=node"
    extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    files = ["-keyout", key, "-out", certificate]
    subprocess.run([*f"{request} {extensions}".split(), *files], check=True, capture_output=True)
    with qstate.start(job, flags=[f"--tls-key={key}", f"--tls-cert={certificate}"]) as node:
        assert qstate.Client(node.address, tls_ca=certificate).jobs()[0]["name"] == "pay"
        with pytest.raises(errors.Error, match="certificate"):
            qstate.Client(node.address, tls=True).jobs()


def test_closing_a_client_ends_a_watch_that_another_thread_waits_for(node: Node) -> None:
    client, is_live = qstate.Client([node.address]), threading.Event()
    changes = client.watch("pay", "card", "nobody", on_status=lambda _: is_live.set())
    (watcher := threading.Thread(target=list, args=[changes], daemon=True)).start()
    assert is_live.wait(60)
    client.close()
    watcher.join(60)
    assert not watcher.is_alive()


def test_a_replay_and_its_files_go_when_python_is_killed(job: str, tmp_path: Path) -> None:
    os.mkfifo(labels := tmp_path / "labels.csv")
    (scratch := tmp_path / "scratch").mkdir()
    program = f"import qstate; qstate.replay({job!r}, {str(labels)!r}, 'at', 'card', events=[])"
    environment = {"TMPDIR": scratch, "PYTHONPATH": os.environ["PYTHONPATH"]}

    def is_child(process: Path) -> bool:
        with suppress(OSError):
            return f"{scratch}/qstate-".encode() in (process / "cmdline").read_bytes()
        return False

    def wait_for(children: int) -> None:
        deadline = time.monotonic() + 60
        while sum(map(is_child, Path("/proc").glob("[0-9]*"))) != children:
            assert time.monotonic() < deadline
            time.sleep(0.02)

    with subprocess.Popen([sys.executable, "-c", program], env=environment) as python:
        wait_for(children=2)
        python.kill()
    wait_for(children=0)
    deadline = time.monotonic() + 60
    while any(scratch.iterdir()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
