// Devices, and what they own besides queue pairs.
#include "standin.h"

#include <stdatomic.h>

#define USUAL(name, usual) .name = usual,
Settings settings = {SETTINGS(USUAL)};
static Device devices[254];

__attribute__((constructor)) static void read_settings(void) {
    char *text = strdup(getenv("EXOC_STANDIN") ? getenv("EXOC_STANDIN") : "");
    for (char *rest = text, *value; (value = strsep(&rest, ",")) && *value;) {
        const char *name = strsep(&value, "=");
        int *field = NULL;
#define FIND(known, usual) field = strcmp(name, #known) ? field : &settings.known;
        SETTINGS(FIND)
        REQUIRE(field, "EXOC_STANDIN has an unknown setting");
        *field = value ? atoi(value) : 1;
    }
    free(text);
    REQUIRE(settings.devices <= (int)(sizeof devices / sizeof *devices), "EXOC_STANDIN asks for too many devices");
    for (int i = 0; i < settings.devices; i++) {
        devices[i] = (Device){{.poll_cq = poll_cq, .post_send = post_send, .post_recv = post_recv}, .index = i};
        snprintf(devices[i].name, sizeof devices[i].name, "rdma_en%d", i + 1);
    }
}

bool take_one(_Atomic int *count, int limit) {
    if (++*count <= limit) return true;
    --*count;
    return false;
}

Device **ibv_get_device_list(int *count) {
    Device **list = calloc(settings.devices + 1, sizeof *list);
    for (*count = 0; *count < settings.devices; ++*count) list[*count] = &devices[*count];
    return list;
}

void ibv_free_device_list(Device **list) { free(list); }
const char *ibv_get_device_name(Device *device) { return device->name; }

Device *ibv_open_device(Device *device) {
    REQUIRE(!device->opened++, "a device is opened twice, and many set-ups wedge it");
    return device;
}

int ibv_query_device(Device *device, DeviceAttr *attributes) {
    REQUIRE(device->opened, "a device is queried before it is opened");
    *attributes = (DeviceAttr){.max_mr_size = MAX_MR_BYTES,
                               .max_qp = settings.macos27 ? 3 : 11,
                               .max_qp_wr = MAX_FRAMES,
                               .max_cqe = MAX_CQE,
                               .phys_port_cnt = 1};
    return 0;
}

int ibv_query_port(Device *device, uint8_t port, PortAttr *attributes) {
    REQUIRE(!memcmp(attributes, &(PortAttr){0}, sizeof *attributes), "a port's attributes are not zeroed first");
    if (port != 1) return EINVAL;
    *attributes = (PortAttr){.state = device->index < settings.down ? PORT_DOWN : PORT_ACTIVE,
                             .active_mtu = MTU_4096,
                             .gid_tbl_len = 4,
                             .lid = 1,
                             .link_layer = LINK_LAYER_THUNDERBOLT};
    return 0;
}

int ibv_query_gid(Device *device, uint8_t port, int index, uint8_t gid[16]) {
    const uint8_t link_local[16] = {0xfe, 0x80, [15] = device->index + 1};
    const uint8_t ipv4[16] = {[10] = 0xff, 0xff, 192, 0, 2, device->index + 1};
    memcpy(gid, index == settings.gid_index ? ipv4 : index ? (uint8_t[16]){0} : link_local, 16);
    return port == 1 ? 0 : EINVAL;
}

Domain *ibv_alloc_pd(Device *device) {
    if (settings.wedged || device->index < settings.down) return refuse(ENOMEM);
    if (!take_one(&device->pds, settings.macos27 ? 6 : 11)) return refuse(EBUSY);
    Domain *domain = malloc(sizeof *domain);
    domain->device = device;
    return domain;
}

Region *ibv_reg_mr(Domain *domain, void *address, size_t bytes, int access) {
    const uint64_t start = (uintptr_t)address;
    if (access != ALL_ACCESS) return refuse(EINVAL);
    REQUIRE(start % PAGE == 0, "a region does not start on a page");
    REQUIRE(bytes <= MAX_MR_BYTES, "a region is over 16 MB");
    REQUIRE(start >> 32 == (start + bytes - 1) >> 32, "a region crosses a 4 GiB boundary");
    Region *region = malloc(sizeof *region);
    for (int i = 0; i < MAX_MR; i++) {
        *region = (Region){{.lkey = i}, domain->device, start, bytes, NULL};
        if (atomic_compare_exchange_strong(&domain->device->regions[i], &(Region *){NULL}, region)) return region;
    }
    free(region);
    return refuse(ENOMEM);
}

int ibv_dereg_mr(Region *region) {
    REQUIRE(!region->user || !region->user->pair, "a region goes before its queue pair");
    if (region->user) region->user->region = NULL;
    region->device->regions[region->mr.lkey] = NULL;
    free(region);
    return 0;
}

Completions *ibv_create_cq(Device *device, int room, void *context, void *channel, int vector) {
    if (room < 1 || room > MAX_CQE || context || channel || vector) return refuse(EINVAL);
    if (!take_one(&device->cqs, settings.macos27 ? 6 : 11)) return refuse(EBUSY);
    Completions *completions = malloc(sizeof *completions);
    *completions = (Completions){{&device->context}, .room = room};
    return completions;
}

int ibv_destroy_cq(Completions *completions) {
    REQUIRE(!completions->pair && !completions->region, "a completion queue goes before its queue pair or region");
    ((Device *)completions->cq.context)->cqs--;
    free(completions);
    return 0;
}
