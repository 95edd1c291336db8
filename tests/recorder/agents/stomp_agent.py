"""A plain stomp.py agent that knows nothing of episoded.

It does what a message's `do` says, or else what its own settings (JSON, the first argument) say.
"""

import json
import logging
import os
import queue
import signal
import ssl
import subprocess
import sys
import threading
import time
import urllib.error
from concurrent.futures import ThreadPoolExecutor

import stomp


class Agent(stomp.ConnectionListener):
    def __init__(self, settings):
        self.settings = settings
        self.namespace = settings.get("namespace")
        self.pool = ThreadPoolExecutor(1)
        self.jobs = None
        # As in urllib3, which a real agent goes through before it answers.
        self.http_pool = queue.LifoQueue()
        self.http_pool.put("connection")
        self.subscribed = threading.Semaphore(0)
        address = ("127.0.0.1", settings["port"])
        self.connection = stomp.Connection([address], auto_content_length=False)
        if "ca_file" in settings:
            self.connection.set_ssl(
                [address], ca_certs=settings["ca_file"], ssl_version=ssl.PROTOCOL_TLS_CLIENT
            )
        self.connection.set_listener("", self)

    def connect(self, *_):
        headers = {"client-id": self.settings["name"]} if "name" in self.settings else {}
        self.connection.connect("admin", "admin", wait=True, headers=headers)
        for number, destination in enumerate(self.settings["listen"]):
            self.connection.subscribe(destination, id=f"s:{number}", receipt=f"r{number}")
            self.subscribed.acquire()
        print("ready", os.getpid(), flush=True)

    def on_receipt(self, frame):
        self.subscribed.release()

    def on_message(self, frame):
        message = json.loads(frame.body)
        if message.get("msg_type") == "order" and message.get("namespace") == self.namespace:
            getattr(self, message.get("do") or self.settings.get("do", "reply"))(message)

    def reply(self, order, **headers):
        self.http_pool.put(self.http_pool.get())
        body = {"msg_type": "parcel", "sender": self.settings.get("name"), "namespace": self.namespace}
        body |= {"n": order["n"], "execution_id": order.get("execution_id")}
        self.connection.send(order.get("to") or self.settings["listen"][0], json.dumps(body), **headers)

    def ignore(self, order):
        logging.warning("not for me")

    def explode(self, order):
        raise ValueError(f"no box fits order {order['n']}")

    def swallow(self, order):
        try:
            raise urllib.error.HTTPError("/api/boxes/", 503, "Service Unavailable", None, None)
        except OSError as error:
            logging.error("API request FAILED: %s", error)

    def in_thread(self, order):
        threading.Timer(0.05, self.reply, [order]).start()

    def in_pool(self, order):
        self.pool.submit(self.reply, order)

    def explode_in_thread(self, order):
        threading.Timer(0.05, self.explode, [order]).start()

    def in_worker(self, order):
        if self.jobs is None:
            self.jobs = queue.Queue()
            threading.Thread(
                target=lambda: [*map(self.reply, iter(self.jobs.get, None))], daemon=True
            ).start()
        self.jobs.put(order)

    def commit(self, order):
        self.reply(order, transaction=self.connection.begin("t"))
        self.connection.commit("t")

    def reply_too_late(self, order):
        self.connection.transport.disconnect_socket()
        self.reply(order)

    def abort(self, order):
        self.reply(order, transaction=self.connection.begin("t"))
        self.connection.abort("t")

    def start_child(self, order):
        settings = self.settings | {"name": f"{self.namespace}-child", "listen": [], "stay": False}
        subprocess.run([sys.executable, __file__, json.dumps(settings)], check=True)
        self.reply(order)

    def hang(self, order):
        print("hanging", flush=True)
        threading.Event().wait()

    def die(self, order):
        os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    agent = Agent(json.loads(sys.argv[1]))
    signal.signal(signal.SIGQUIT, signal.default_int_handler)
    signal.signal(signal.SIGUSR1, agent.connect)
    try:
        agent.connect()
        while agent.settings.get("stay", True):
            time.sleep(0.1)
    except KeyboardInterrupt:
        pass
    agent.connection.disconnect()
