/* A stand-in for libnvidia-ml.so.1. Every call reads the machine anew from the file that $STAND_IN_MACHINE names:
 *
 *   gpu PARENT UUID BUS_ID TOTAL USED COMPUTE_MODE MIG_MODE NAME     PARENT is -1, or the card of a MIG slice
 *   process GPU LIST PID BYTES                                       LIST is Compute, MPSCompute or Graphics
 *   fail GPU QUERY STATUS                                            GPU is -1 for the library's own queries
 *   growing CALLS                                                    so many list calls find the buffer too small
 *
 * -DLIST_VERSION=1, 2 or 3 is the newest process list. -DWIDE_LAYOUT is version 3 as early 535 drivers had it.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, UNINITIALIZED = 1, INVALID_ARGUMENT = 2, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, NOT_LOADED = 9 };
enum { MOST = 256, MIG_SLOTS = 7 };
#define RESERVED (400ULL << 20)
#define NO_INSTANCE 0xFFFFFFFFu

typedef unsigned long long bytes;
typedef struct { unsigned pid; bytes used; } entry_v1;
typedef struct { unsigned pid; bytes used; unsigned gpu_instance, compute_instance; } entry_v2;
typedef struct { unsigned pid; bytes used; unsigned gpu_instance, compute_instance; bytes protected_; } entry_wide;

static struct { int parent, mode, mig; char uuid[96], bus[32], name[96]; bytes total, used; } gpus[MOST];
static struct { int gpu; char list[16]; unsigned pid; bytes used; } processes[MOST];
static struct { int gpu, status; char query[32]; } failures[MOST];
static int gpu_count, process_count, failure_count, growing, list_calls, users;

static int load(void) {
    char line[512];
    const char *path = getenv("STAND_IN_MACHINE");
    FILE *file = path ? fopen(path, "r") : NULL;
    if (!file) return NOT_LOADED;
    gpu_count = process_count = failure_count = growing = 0;
    while (fgets(line, sizeof line, file) && gpu_count < MOST && process_count < MOST && failure_count < MOST) {
        __typeof__(&gpus[0]) g = &gpus[gpu_count];
        __typeof__(&processes[0]) p = &processes[process_count];
        __typeof__(&failures[0]) f = &failures[failure_count];
        gpu_count += sscanf(line, "gpu %d %95s %31s %llu %llu %d %d %95[^\n]", &g->parent, g->uuid, g->bus, &g->total,
                            &g->used, &g->mode, &g->mig, g->name) == 8;
        process_count += sscanf(line, "process %d %15s %u %llu", &p->gpu, p->list, &p->pid, &p->used) == 4;
        failure_count += sscanf(line, "fail %d %31s %d", &f->gpu, f->query, &f->status) == 3;
        sscanf(line, "growing %d", &growing);
    }
    fclose(file);
    return SUCCESS;
}

static int status_of(const char *query, int gpu) {
    int status = load();
    for (int i = 0; i < failure_count && !status; i++)
        if (failures[i].gpu == gpu && !strcmp(failures[i].query, query)) status = failures[i].status;
    return status;
}

#define ANSWER(query, gpu) do { int s = users ? status_of(query, gpu) : UNINITIALIZED; if (s) return s; } while (0)
#define GPU ((int)(intptr_t)handle - 1)

int nvmlInitWithFlags(unsigned flags) {
    (void)flags;
    int status = status_of("Init", -1);
    users += !status;
    return status;
}

int nvmlShutdown(void) { return users ? (users--, SUCCESS) : UNINITIALIZED; }
int stand_in_users(void) { return users; }

static int child(int parent, unsigned index, void **handle) {
    for (int gpu = 0; gpu < gpu_count; gpu++)
        if (gpus[gpu].parent == parent && index-- == 0) return *handle = (void *)(intptr_t)(gpu + 1), SUCCESS;
    return parent < 0 ? INVALID_ARGUMENT : NOT_FOUND;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    ANSWER("Count", -1);
    *count = 0;
    for (int gpu = 0; gpu < gpu_count; gpu++) *count += gpus[gpu].parent < 0;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **out) { ANSWER("Handle", index); return child(-1, index, out); }
int nvmlDeviceGetMaxMigDeviceCount(void *handle, unsigned *count) { ANSWER("Slots", GPU); *count = MIG_SLOTS; return 0; }
int nvmlDeviceGetComputeMode(void *handle, unsigned *mode) { ANSWER("Mode", GPU); *mode = gpus[GPU].mode; return 0; }

int nvmlDeviceGetMigDeviceHandleByIndex(void *handle, unsigned index, void **out) {
    ANSWER("Slice", GPU);
    return child(GPU, index, out);
}

int nvmlDeviceGetMigMode(void *handle, unsigned *current, unsigned *pending) {
    ANSWER("MigMode", GPU);
    *current = *pending = gpus[GPU].mig;
    return SUCCESS;
}

int nvmlDeviceGetName(void *handle, char *name, unsigned size) {
    ANSWER("Name", GPU);
    snprintf(name, size, "%s", gpus[GPU].name);
    return SUCCESS;
}

int nvmlDeviceGetUUID(void *handle, char *uuid, unsigned size) {
    ANSWER("UUID", GPU);
    snprintf(uuid, size, "%s", gpus[GPU].uuid);
    return SUCCESS;
}

int nvmlDeviceGetPciInfo_v3(void *handle, void *out) {
    struct { char legacy[16]; unsigned numbers[5]; char bus[32]; } *info = out;
    ANSWER("Pci", GPU);
    snprintf(info->bus, sizeof info->bus, "%s", gpus[GPU].bus);
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(void *handle, void *out) {
    struct { bytes total, free, used; } *memory = out;
    ANSWER("Memory", GPU);
    memory->total = gpus[GPU].total;
    memory->used = gpus[GPU].used + (LIST_VERSION == 3 ? RESERVED : 0);
    memory->free = memory->total - memory->used;
    return SUCCESS;
}

/* Every layout begins as the first does, and the MIG instances follow where there is room. */
static int fill(void *handle, const char *list, unsigned *count, char *entries, size_t stride) {
    ANSWER(list, GPU);
    unsigned capacity = *count, listed = 0;
    if (growing && list_calls++ < growing) return *count = capacity + 1, INSUFFICIENT_SIZE;
    for (int i = 0; i < process_count; i++) {
        if (processes[i].gpu != GPU || strcmp(processes[i].list, list) || listed++ >= capacity) continue;
        entry_wide entry = {processes[i].pid, processes[i].used, NO_INSTANCE, NO_INSTANCE, 0};
        memcpy(entries + (listed - 1) * stride, &entry, stride);
    }
    *count = listed;
    return listed > capacity ? INSUFFICIENT_SIZE : SUCCESS;
}

#define LIST(list, version, layout) \
    int nvmlDeviceGet##list##RunningProcesses##version(void *handle, unsigned *count, void *entries) { \
        return fill(handle, #list, count, entries, sizeof(layout)); \
    }
#define LISTS(version, layout) LIST(Compute, version, layout) LIST(Graphics, version, layout)

LISTS(, entry_v1)
#if LIST_VERSION >= 2
LISTS(_v2, entry_v2)
LIST(MPSCompute, _v2, entry_v2)
#endif

#if LIST_VERSION == 3
#ifdef WIDE_LAYOUT
typedef entry_wide entry_v3;
#else
typedef entry_v2 entry_v3;
int nvmlDeviceGetRunningProcessDetailList(void) { return INVALID_ARGUMENT; }
#endif
int nvmlDeviceGetConfComputeMemSizeInfo(void) { return INVALID_ARGUMENT; }
LISTS(_v3, entry_v3)
LIST(MPSCompute, _v3, entry_v3)

int nvmlDeviceGetMemoryInfo_v2(void *handle, void *out) {
    struct { unsigned version; bytes total, reserved, free, used; } *memory = out;
    ANSWER("Memory", GPU);
    memory->total = gpus[GPU].total;
    memory->reserved = RESERVED;
    memory->used = gpus[GPU].used;
    memory->free = memory->total - RESERVED - memory->used;
    return SUCCESS;
}
#endif
