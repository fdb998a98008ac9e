"""How a service is told to stop, and to read its settings again."""

import signal
import threading

from floodline.errors import InputError


def stop_and_reload(*, hangup_stops: bool = False) -> tuple[threading.Event, threading.Event]:
    if not hasattr(signal, "SIGHUP"):
        raise InputError("this command needs Linux; those on files, such as detect and train, work here")
    stop, reload = threading.Event(), threading.Event()
    hangup = stop if hangup_stops else reload
    for number, flag in (signal.SIGTERM, stop), (signal.SIGINT, stop), (signal.SIGHUP, hangup):
        # On another thread, since the interrupted one may hold the flag's lock.
        signal.signal(number, lambda *_, flag=flag: threading.Thread(target=flag.set).start())
    return stop, reload
