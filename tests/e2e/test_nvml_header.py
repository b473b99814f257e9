"""Our declarations of NVML, held against NVIDIA's header by the compiler."""

import importlib.metadata
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from harness import ROOT

OURS = (ROOT / "worker/host/nvml.h").read_text()
SYMBOLS = (ROOT / "worker/host/nvml.c").read_text()

CONSTANTS = {
    "NVML_OK": "NVML_SUCCESS",
    "NVML_NOT_SUPPORTED": "NVML_ERROR_NOT_SUPPORTED",
    "NVML_NO_PERMISSION": "NVML_ERROR_NO_PERMISSION",
    "NVML_INSUFFICIENT_SIZE": "NVML_ERROR_INSUFFICIENT_SIZE",
    "NVML_GPU_IS_LOST": "NVML_ERROR_GPU_IS_LOST",
    "NVML_RESET_REQUIRED": "NVML_ERROR_RESET_REQUIRED",
    "NVML_CORRECTED_ERRORS": "NVML_MEMORY_ERROR_TYPE_CORRECTED",
    "NVML_UNCORRECTED_ERRORS": "NVML_MEMORY_ERROR_TYPE_UNCORRECTED",
    "NVML_SINCE_RESET": "NVML_VOLATILE_ECC",
    "NVML_EXCLUSIVE_PROCESS": "NVML_COMPUTEMODE_EXCLUSIVE_PROCESS",
    "NVML_MAX_NVLINKS": "NVML_NVLINK_MAX_LINKS",
    "NVML_NVLINK_ACTIVE": "NVML_NVLINK_STATE_ACTIVE",
    "NVML_NVLINK_ASLEEP": "NVML_NVLINK_STATE_SLEEP",
    "NVML_TEXT_SIZE": "NVML_DEVICE_UUID_V2_BUFFER_SIZE",
    "NVML_CLOCK_SM": "NVML_CLOCK_SM",
    "NVML_TEMPERATURE_GPU": "NVML_TEMPERATURE_GPU",
    "NVML_EVENT_XID": "nvmlEventTypeXidCriticalError",
    "NVML_FIELD_PCIE_REPLAYS": "NVML_FI_DEV_PCIE_REPLAY_COUNTER",
    "NVML_FIELD_PCIE_ROLLOVERS": "NVML_FI_DEV_PCIE_REPLAY_ROLLOVER_COUNTER",
    "NVML_FIELD_PCIE_FATAL_ERRORS": "NVML_FI_DEV_PCIE_COUNT_FATAL_ERROR",
    "NVML_FIELD_NVLINK_REPLAYS": "NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY",
    "NVML_FIELD_NVLINK_RECOVERIES": "NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY",
    "NVML_FIELD_NVLINK_CRC_ERRORS": "NVML_FI_DEV_NVLINK_ERROR_DL_CRC",
    "NVML_FIELD_NVLINK_STATE": "NVML_FI_DEV_NVLINK_GET_STATE",
    "NVML_FIELD_NVLINK5_BAD_PACKETS": "NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS",
    "NVML_FIELD_NVLINK5_RECOVERIES": "NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_SUCCESSFUL_EVENTS",
    "NVML_FIELD_NVLINK5_FAILED_RECOVERIES": "NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_FAILED_EVENTS",
    "NVML_FIELD_RECOVERY_ACTION": "NVML_FI_DEV_GET_GPU_RECOVERY_ACTION",
    "NVML_VALUE_UNSIGNED_LONG": "NVML_VALUE_TYPE_UNSIGNED_LONG",
    "NVML_VALUE_LONG_LONG": "NVML_VALUE_TYPE_SIGNED_LONG_LONG",
    "NVML_FABRIC_NOT_SUPPORTED": "NVML_GPU_FABRIC_STATE_NOT_SUPPORTED",
    "NVML_FABRIC_COMPLETED": "NVML_GPU_FABRIC_STATE_COMPLETED",
    "NVML_HEALTH_DEGRADED_BANDWIDTH": "NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_DEGRADED_BW",
    "NVML_HEALTH_ROUTE_UNHEALTHY": "NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_ROUTE_UNHEALTHY",
    "NVML_HEALTH_BAD": "NVML_GPU_FABRIC_HEALTH_MASK_ROUTE_UNHEALTHY_TRUE",
    "NVML_REMOTE_GPU": "NVML_NVLINK_DEVICE_TYPE_GPU",
    "NVML_REMOTE_SWITCH": "NVML_NVLINK_DEVICE_TYPE_SWITCH",
    "NVML_MEMORY_VERSION": "nvmlMemory_v2",
    "NVML_FABRIC_VERSION": "nvmlGpuFabricInfo_v2",
}

RECOVERIES = {
    "NONE": "NONE",
    "RESET": "GPU_RESET",
    "REBOOT": "NODE_REBOOT",
    "DRAIN_P2P": "DRAIN_P2P",
    "DRAIN_AND_RESET": "DRAIN_AND_RESET",
    "IMEX_DOMAIN": "RECOVER_IMEX_DOMAIN",
    "BUS_RESET": "BUS_RESET",
    "SYSTEM_REBOOT": "SYSTEM_REBOOT",
}

# Each of our structs: NVIDIA's, and its fields as ours=theirs.
STRUCTS = {
    "pci": (
        "nvmlPciInfo_t",
        "short_address=busIdLegacy domain bus device device_id=pciDeviceId "
        "subsystem_id=pciSubSystemId address=busId",
    ),
    "process": (
        "nvmlProcessInfo_t",
        "pid memory=usedGpuMemory gpu_instance=gpuInstanceId compute_instance=computeInstanceId",
    ),
    "memory": ("nvmlMemory_v2_t", "version total reserved free used"),
    "utilization": ("nvmlUtilization_t", "gpu memory"),
    "fabric": (
        "nvmlGpuFabricInfo_v2_t",
        "version cluster_uuid=clusterUuid status clique=cliqueId state health=healthMask",
    ),
    "field": (
        "nvmlFieldValue_t",
        "id=fieldId scope=scopeId timestamp latency=latencyUsec type=valueType result=nvmlReturn "
        "value.narrow=value.uiVal value.wide=value.ullVal",
    ),
    "event": (
        "nvmlEventData_t",
        "device type=eventType data=eventData gpu_instance=gpuInstanceId "
        "compute_instance=computeInstanceId",
    ),
}

# What else our types stand for. The fabric's call takes any version of its struct.
ALIASES = {
    "struct nvml_device *": "nvmlDevice_t",
    "struct nvml_device **": "nvmlDevice_t *",
    "struct nvml_events *": "nvmlEventSet_t",
    "struct nvml_events **": "nvmlEventSet_t *",
    "struct nvml_fabric *": "nvmlGpuFabricInfoV_t *",
}


@pytest.fixture(scope="module")
def header():
    try:
        files = importlib.metadata.files("nvidia-nvml-dev")
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("needs nvidia-nvml-dev, from tests/requirements.txt")
    return next(Path(file.locate()) for file in files if file.name == "nvml.h")


def assert_in_c(header, *claims):
    """Ours are renamed, as some have NVIDIA's names."""
    ours = OURS.replace("#pragma once", "").replace("NVML_", "OUR_NVML_")
    lines = [f'#include "{header}"', '#include "proto/model/gpu_state.h"', ours]
    lines += [f'_Static_assert({claim}, "{claim}");' for claim in claims]
    command = [*shlex.split(os.environ.get("CC", "cc")), "-w", "-fsyntax-only", f"-I{ROOT}"]
    done = subprocess.run(
        [*command, "-xc", "-"], input="\n".join(lines), capture_output=True, text=True
    )
    assert claims
    assert done.returncode == 0, done.stderr


def test_constants(header):
    assert set(re.findall(r"\bNVML_[A-Z0-9_]+", OURS)) == set(CONSTANTS)
    action = "NVML_GPU_RECOVERY_ACTION"
    assert_in_c(
        header,
        *(f"OUR_{ours} == {theirs}" for ours, theirs in CONSTANTS.items()),
        *(f"RECOVERY_{ours} == {action}_{theirs} + 1" for ours, theirs in RECOVERIES.items()),
    )


def test_the_bits_of_clock_events(header):
    theirs = {
        "POWER_CAP": "EventReasonSwPowerCap",
        "CLOCK_SETTING": "EventReasonApplicationsClocksSetting",
        "SOFTWARE_THERMAL": "EventReasonSwThermalSlowdown",
        "HARDWARE_THERMAL": "ThrottleReasonHwThermalSlowdown",
        "POWER_BRAKE": "ThrottleReasonHwPowerBrakeSlowdown",
        "HARDWARE": "ThrottleReasonHwSlowdown",
    }
    source = (ROOT / "worker/host/gpu_sample.c").read_text()
    bits = dict(re.findall(r"\[THROTTLE_(\w+)\] = (\w+)", source))
    assert bits.keys() == theirs.keys()
    assert_in_c(header, *(f"{bits[name]} == nvmlClocks{theirs[name]}" for name in bits))


def test_structs(header):
    assert set(re.findall(r"struct nvml_(\w+) \{", OURS)) == set(STRUCTS)
    claims = []
    for name, (theirs, fields) in STRUCTS.items():
        ours = f"struct nvml_{name}"
        claims.append(f"sizeof({ours}) == sizeof({theirs})")
        for names in (field.split("=") for field in fields.split()):
            claims.append(f"offsetof({ours}, {names[0]}) == offsetof({theirs}, {names[-1]})")
            claims.append(
                f"sizeof((({ours} *)0)->{names[0]}) == sizeof((({theirs} *)0)->{names[-1]})"
            )
    assert_in_c(header, *claims)


def parameter_types(parameters):
    found = [re.sub(r"\w+$", "", " ".join(each.split())).strip() for each in parameters.split(",")]
    return [each for each in found if each]


def agreement(ours, theirs):
    """A claim that the two are passed alike. We take an enum for an int of its size."""
    if struct := re.fullmatch(r"struct nvml_(\w+) \*+", ours):
        ours = ALIASES.get(ours) or f"{STRUCTS[struct[1]][0]} *"
    same = [ours, ours.replace("int", "unsigned")] if theirs.startswith("nvml") else [ours]
    return " || ".join(f"__builtin_types_compatible_p({each}, {theirs})" for each in same)


def test_signatures(header):
    declared = dict(re.findall(r"nvmlReturn_t DECLDIR (\w+)\s*\(([^)]*)\)", header.read_text()))
    calls = dict(re.findall(r"int \(\*(\w+)\)\(([^)]*)\)", OURS))
    bound = re.findall(r'"(nvml\w+)", CALL\((\w+)\)', SYMBOLS)
    assert {call for _, call in bound} == calls.keys()
    older = re.findall(r'CALL\((\w+)\),\s*\.older_name = "(\w+)"', SYMBOLS)
    claims = ["sizeof(nvmlReturn_t) == sizeof(int)"]
    for symbol, call in bound + [(symbol, call) for call, symbol in older]:
        pairs = zip(parameter_types(calls[call]), parameter_types(declared[symbol]), strict=True)
        claims += [f"/* {symbol} */ {agreement(*pair)}" for pair in pairs]
    assert_in_c(header, *claims)
