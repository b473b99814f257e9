/* The classes follow the action that NVIDIA's catalogue of Xids recommends for each. */
#include "proto/model/xid.h"

#include "proto/util/text.h"

static const struct xid_spec specs[] = {
    {XID_FAILED_START, XID_FAILED_START, XID_LOST, "the driver could not start it", GPU_FAULT_LOST},
    {13, 13, XID_APPLICATION, "an exception in a kernel"},
    {31, 31, XID_APPLICATION, "a bad address in a kernel"},
    {32, 32, XID_APPLICATION, "a bad stream of commands"},
    {43, 43, XID_HARMLESS, "a program was stopped"},
    {45, 45, XID_HARMLESS, "a program was cleaned up"},
    {48, 48, XID_FAILURE, "a double-bit ECC error", GPU_FAULT_ECC},
    {54, 54, XID_FAILURE, "a power cable is not connected", GPU_FAULT_POWER},
    {62, 62, XID_FAILURE, "a micro-controller halted", GPU_FAULT_FIRMWARE},
    {63, 63, XID_WARNING, "a memory row is marked for remapping", GPU_FAULT_REMAP_PENDING},
    {64, 64, XID_FAILURE, "a row remap failed", GPU_FAULT_REMAP_FAILED},
    {69, 69, XID_APPLICATION, "an illegal command"},
    {74, 74, XID_LINK_FAILURE, "an NVLink error"},
    {79, 79, XID_LOST, "it fell off the bus", GPU_FAULT_LOST},
    {92, 92, XID_WARNING, "many single-bit ECC errors", GPU_FAULT_ECC},
    {94, 94, XID_WARNING, "a contained memory error", GPU_FAULT_ECC},
    {95, 95, XID_FAILURE, "an uncontained memory error", GPU_FAULT_ECC},
    /* Programs can cause it too. */
    {109, 109, XID_WARNING, "a context switch timed out", GPU_FAULT_FIRMWARE},
    {110, 110, XID_FAILURE, "a security fault", GPU_FAULT_FIRMWARE},
    {119, 119, XID_FAILURE, "its firmware (GSP) stopped answering", GPU_FAULT_FIRMWARE},
    {120, 120, XID_FAILURE, "an error in its firmware (GSP)", GPU_FAULT_FIRMWARE},
    {121, 121, XID_LINK_WARNING, "a corrected error on the link to the CPU"},
    {136, 136, XID_LINK_FAILURE, "an NVLink failed to train"},
    {137, 137, XID_APPLICATION, "a forbidden access over NVLink"},
    {140, 140, XID_FAILURE, "an unrecovered ECC error", GPU_FAULT_ECC},
    {143, 143, XID_FAILURE, "it failed to initialise", GPU_FAULT_FIRMWARE},
    {144, 150, XID_LINK_FAILURE, "a fatal NVLink error", .says = " Fatal"},
    {144, 150, XID_LINK_WARNING, "an NVLink error"},
    {154, 154, XID_FAILURE, "the driver asks for a reset", GPU_FAULT_RECOVERY, "to 0x1 "},
    {154, 154, XID_FAILURE, "the driver asks for a reboot", GPU_FAULT_RECOVERY, "to 0x2 "},
    {154, 154, XID_FAILURE, "the driver asks for a reset", GPU_FAULT_RECOVERY, "to 0x4 "},
    {154, 154, XID_HARMLESS, "the recovery action changed"},
    {155, 155, XID_LINK_FAILURE, "an NVLink was taken down"},
    {156, 156, XID_WARNING, "a part of it is to be retired", GPU_FAULT_REMAP_PENDING},
    {158, 158, XID_FAILURE, "a fatal timeout", GPU_FAULT_FIRMWARE},
    {171, 172, XID_FAILURE, "an uncorrectable memory error", GPU_FAULT_ECC},
};

const struct xid_spec *xid_spec_of(const struct xid *xid)
{
    static const struct xid_spec unknown = {.class = XID_UNKNOWN, "not known to pgstore"};
    for (const struct xid_spec *spec = specs; spec < specs + COUNT_OF(specs); spec++)
        if (xid->number >= spec->first && xid->number <= spec->last &&
            (!spec->says || strstr(xid->text, spec->says)))
            return spec;
    return &unknown;
}

bool xid_same(const struct xid *a, const struct xid *b)
{
    return a->number == b->number && a->before_run == b->before_run && streq(a->pci, b->pci) &&
           xid_spec_of(a) == xid_spec_of(b);
}

cJSON *xid_to_json(const struct xid *xid)
{
    cJSON *json = json_object();
    json_add_text(json, "pci", xid->pci);
    json_add_integer(json, "xid", xid->number);
    json_add_integer(json, "count", xid->count);
    json_add_flag(json, "before_run", xid->before_run);
    if (xid->age > 0)
        json_add_number(json, "age", xid->age);
    json_add_text(json, "message", xid->text);
    return json;
}

bool xid_from_json(const cJSON *json, struct xid *xid)
{
    *xid = (struct xid){
        .number = json_int(json, "xid", -1),
        .count = json_int(json, "count", 0),
        .before_run = json_flag(json, "before_run"),
        .age = json_number(json, "age", 0),
    };
    text_copy(xid->text, sizeof xid->text, json_text(json, "message", ""));
    return gpu_address_parse(json_text(json, "pci", NULL), xid->pci) && xid->number >= 0 &&
           xid->count > 0;
}
