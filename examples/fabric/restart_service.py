"""Learned responses of type I (infrastructure): learn what revives a local service, until no model is needed."""

import socket
import subprocess
import sys
import tempfile

from cortex.fabric import Fabric

SERVICE = """
import socket
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
while True:
    listener.accept()[0].close()
"""


class Service:
    def start(self):
        self.process = subprocess.Popen([sys.executable, "-c", SERVICE], stdout=subprocess.PIPE)
        with self.process.stdout as output:
            self.port = int(output.readline())

    def kill(self):
        self.process.kill()
        self.process.wait()

    def is_up(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


def ask_model(symptoms):
    """Stands in for a model, which would be shown the symptoms and the names of the remedies."""
    return "restart"


service = Service()
remedies = {"restart": service.start}
symptoms = {"service": "api", "symptom": "connection refused"}

with tempfile.TemporaryDirectory() as directory, Fabric(f"{directory}/reflexes.db") as fabric:
    service.start()
    try:
        for outage in range(1, 8):
            service.kill()
            hit = fabric.lookup("I", symptoms)
            remedy = hit.response if hit else ask_model(symptoms)
            remedies[remedy]()
            fabric.observe("I", symptoms, remedy, success=service.is_up())
            print(f"outage {outage}: {remedy} by {'reflex' if hit else 'model'}, up: {service.is_up()}")
    finally:
        service.kill()
