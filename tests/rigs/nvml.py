"""NVIDIA's real Python library, over a stand-in for the driver's C library."""

from dataclasses import dataclass, field
from functools import partial

from nodekeeper.notice_watcher.gpus import load_nvml

nvml = load_nvml()
WHOLE_GPU = 0xFFFFFFFF


@dataclass
class Card:
    # By the name of a C function, or "*" for all, the error that it returns.
    errors: dict = field(default_factory=dict)
    memory_errors: int = 0
    mig: bool = False


class Driver:
    def __init__(self, monkeypatch, cards=1):
        self.cards, self.init_error = [Card() for _ in range(cards)], 0
        self._registered, self._events = set(), []
        monkeypatch.setattr(nvml.pynvml, "_LoadNvmlLibrary", lambda: None)
        monkeypatch.setattr(nvml.pynvml, "_nvmlGetFunctionPointer", lambda name: partial(self._call, name))

    def xid(self, card, number, instance=WHOLE_GPU):
        if card in self._registered:
            self._events.append((number, instance))

    def _call(self, name, *arguments):
        name = name.removeprefix("nvml").partition("_v")[0]
        if name == "InitWithFlags":
            return self.init_error
        if name == "DeviceGetCount":
            arguments[0]._obj.value = len(self.cards)
        elif name.startswith("DeviceGetHandleBy"):
            index = int(arguments[0].value[4:]) if name.endswith("UUID") else arguments[0].value
            if index >= len(self.cards):
                return nvml.NVML_ERROR_INVALID_ARGUMENT
            arguments[1]._obj.card = index
        elif name == "EventSetWait":
            if not self._events:
                return nvml.NVML_ERROR_TIMEOUT
            arguments[1]._obj.eventData, arguments[1]._obj.gpuInstanceId = self._events.pop(0)
        elif name != "EventSetCreate":
            return self._ask_card(name, arguments[0].card, arguments)
        return 0

    def _ask_card(self, name, index, arguments):
        card = self.cards[index]
        if name == "DeviceRegisterEvents":
            self._registered.add(index)
        elif name == "DeviceGetTotalEccErrors":
            arguments[3]._obj.value = card.memory_errors
        elif name == "DeviceGetMigMode":
            arguments[1]._obj.value = card.mig
        return card.errors.get(name, card.errors.get("*", 0))
