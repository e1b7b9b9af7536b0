"""Reaching Redis over TLS, and PostgreSQL through a pooler."""

import subprocess
from contextlib import closing

import pytest
from kombu.exceptions import OperationalError
from sqlalchemy import text

from support.requirements import missing, require
from support.services import PASSWORD, Redis, free_port
from ulpwatch_service.db.database import Database
from ulpwatch_service.queue.broker import WAKE_TASK, make_app
from ulpwatch_service.settings import Settings


def test_rediss_verifies_the_certificate_and_its_name(tmp_path):
    def wake(address):
        app = make_app(Settings(broker_url=f"rediss://:{PASSWORD}@{address}"))
        with app.connection_for_write() as connection:  # The pool would give the last one again.
            connection.ensure_connection(max_retries=0)
            app.send_task(WAKE_TASK, connection=connection)

    certificate, key, port = tmp_path / "cert.pem", tmp_path / "key.pem", free_port()
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [require("openssl"), *request.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    tls = ("--tls-port", str(port), "--tls-cert-file", certificate, "--tls-key-file", key)
    if not Redis.program():
        missing("Redis")
    with Redis(*tls, "--tls-auth-clients", "no"):
        trusting = f"{port}/0?ssl_ca_certs={certificate}"
        wake(f"127.0.0.1:{trusting}")
        for address in (f"127.0.0.1:{port}/0", f"localhost:{trusting}"):
            with pytest.raises(OperationalError, match="CERTIFICATE_VERIFY_FAILED"):
                wake(address)


def test_no_statement_stays_prepared_on_a_connection_that_pgbouncer_may_pass_on(postgres):
    with closing(Database(postgres.url())) as database, database.read() as session:
        count = text("SELECT count(*) FROM pg_prepared_statements")
        assert [session.scalar(count) for _ in range(20)] == [0] * 20
