"""Check a node's NVIDIA GPUs through NVML. An answer that a healthy machine may give is no fault."""

from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from nodekeeper.notice_watcher.raylets import Raylet
from nodekeeper.protocol.faults import Fault

# After these a GPU needs a reset. Most others, such as 13 and 31, are a program's own faults.
_FATAL_XIDS = {46, 48, 54, 62, 64, 74, 79, 95, 110, 119, 120, 136, 140, 142, 143, 151, 155, 156, 158}
# A GPU may go on working after 63, and a program can cause 109.
_DOUBTFUL_XIDS = {63, 109}
# An event's `gpuInstanceId`, unless it concerns one MIG slice, which may be another pod's.
_WHOLE_GPU = 0xFFFFFFFF
_EVENTS_AT_ONCE = 1_000
_PCI_DEVICES, _DRIVER = Path("/sys/bus/pci/devices"), Path("/sys/module/nvidia")
# A PCI vendor, and the class that GPUs are in.
_NVIDIA, _DISPLAY = "0x10de", "0x03"


def load_nvml() -> Any:
    """NVIDIA's nvidia-ml-py, which Ray ships. So a worker with no route to a package index has it too."""
    return import_module("ray._private.thirdparty.pynvml")


def fault_of_xid(xid: int) -> Fault | None:
    if xid not in _FATAL_XIDS | _DOUBTFUL_XIDS:
        return None
    return Fault("gpu_xid", f"The driver reported Xid {xid} for a GPU.", certain=xid in _FATAL_XIDS)


def _has_card_but_no_driver() -> bool:
    """`ray up` gives a node the GPUs that its type declares, even if its image cannot use them."""
    ids = ((device / "vendor", device / "class") for device in _PCI_DEVICES.glob("*"))
    cards = (vendor.read_text().strip() == _NVIDIA and kind.read_text().startswith(_DISPLAY) for vendor, kind in ids)
    return not _DRIVER.exists() and any(cards)


class GpuCheck:
    def __init__(self, raylet: Raylet, nvml: Any) -> None:
        self._nvml = nvml
        # Only those that Ray hands out. The machine's other GPUs may be another pod's.
        self._names = (raylet.visible_gpus or tuple(map(str, range(raylet.gpus))))[: raylet.gpus]
        self._events: Any = None
        self._handles: dict[str, Any] = {}
        # The driver tells of an Xid only once.
        self._xid: Fault | None = None

    def __call__(self) -> list[Fault]:
        nvml = self._nvml
        try:
            self._open()
            faults = [*self._missing(), *(fault for name in self._names for fault in self._examine(name))]
        except (nvml.NVMLError_DriverNotLoaded, nvml.NVMLError_LibRmVersionMismatch) as error:
            return [Fault("gpu_missing", f"The node offers GPUs, but their driver does not work: {error}.")]
        except nvml.NVMLError:
            # Such as no library: the GPUs may be another maker's, or only a number that Ray was given.
            lacks = Fault("gpu_missing", "The node offers GPUs and has NVIDIA cards, but no driver for them.")
            return [lacks] if _has_card_but_no_driver() else []
        self._read_xids()
        return [*faults, *filter(None, [self._xid])]

    def _open(self) -> None:
        if self._events is None:
            self._nvml.nvmlInit()
            self._events = self._nvml.nvmlEventSetCreate()

    def _missing(self) -> Iterator[Fault]:
        found, offered = self._nvml.nvmlDeviceGetCount(), len(self._names)
        # A whole multiple is how people share each card among several tasks.
        if not found or (found < offered and offered % found and not self._is_sliced()):
            yield Fault("gpu_missing", f"The driver finds {found} of the {offered} GPUs that the node offers.")

    def _is_sliced(self) -> bool:
        nvml = self._nvml
        for handle in map(nvml.nvmlDeviceGetHandleByIndex, range(nvml.nvmlDeviceGetCount())):
            with suppress(nvml.NVMLError_NotSupported):
                if nvml.nvmlDeviceGetMigMode(handle)[0] == nvml.NVML_DEVICE_MIG_ENABLE:
                    return True
        return False

    def _examine(self, name: str) -> Iterator[Fault]:
        nvml = self._nvml
        try:
            handle = self._handle(name)
            # Every card can be asked this, though not every card counts memory errors.
            with suppress(nvml.NVMLError_NoPermission, nvml.NVMLError_NotSupported):
                nvml.nvmlDeviceGetMemoryInfo(handle)
            # Since the driver was loaded. The card may have contained it; if not, there is a fatal Xid too.
            if nvml.nvmlDeviceGetTotalEccErrors(
                handle, nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC
            ):
                yield Fault("gpu_memory", f"GPU {name} has had an uncorrectable memory error.")
        except (nvml.NVMLError_GpuIsLost, nvml.NVMLError_ResetRequired) as error:
            yield Fault("gpu_lost", f"GPU {name} cannot be used: {error}.", certain=True)
        except nvml.NVMLError:
            return

    def _handle(self, name: str) -> Any:
        nvml = self._nvml
        if name not in self._handles:
            handle = (
                nvml.nvmlDeviceGetHandleByIndex(int(name)) if name.isdigit() else nvml.nvmlDeviceGetHandleByUUID(name)
            )
            self._handles[name] = handle
            with suppress(nvml.NVMLError):
                nvml.nvmlDeviceRegisterEvents(handle, nvml.nvmlEventTypeXidCriticalError, self._events)
        return self._handles[name]

    def _read_xids(self) -> None:
        # With no event left, the call ends in a timeout.
        with suppress(self._nvml.NVMLError):
            for _ in range(_EVENTS_AT_ONCE):
                event = self._nvml.nvmlEventSetWait_v2(self._events, 0)
                if event.gpuInstanceId == _WHOLE_GPU and not (self._xid and self._xid.certain):
                    self._xid = fault_of_xid(event.eventData) or self._xid
