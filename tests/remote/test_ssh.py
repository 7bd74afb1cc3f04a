"""Many hosts share one connection to the bastion."""

import threading
from types import SimpleNamespace

from sternpost.remote import ssh
from sternpost.remote.login import Login


def test_a_tunnel_is_closed_only_after_the_data_that_is_on_its_way():
    sent, is_sending, may_go_on = [], threading.Event(), threading.Event()

    def send(data):
        is_sending.set()
        may_go_on.wait(5)
        sent.append(data)

    channel = SimpleNamespace(send=send, close=lambda: sent.append("close"))
    bastions = SimpleNamespace(transport=lambda *_: SimpleNamespace(open_channel=lambda *_, **__: channel))
    tunnel = ssh._socket(Login("worker", bastion=Login("bastion")), 1, 1, bastions, None)
    threads = [threading.Thread(target=tunnel.send, args=["data"]), threading.Thread(target=tunnel.close)]
    threads[0].start()
    is_sending.wait(5)
    threads[1].start()
    threads[1].join(0.1)
    may_go_on.set()
    for thread in threads:
        thread.join()
    assert sent == ["data", "close"]
