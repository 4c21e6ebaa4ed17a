/* Stands in for libcuda.so.1 with two devices. Its statuses are those that cuda.h documents. */
#include <stddef.h>
#include <unistd.h>

enum { OK = 0, NOT_INITIALIZED = 3, INVALID_DEVICE = 101, INVALID_CONTEXT = 201, DEVICES = 2 };

typedef struct { int active; unsigned queued_microseconds; } Context;

static int started;
static Context contexts[DEVICES], own;
static __thread Context *current;

#define REQUIRE_START if (!started) return NOT_INITIALIZED
#define REQUIRE_DEVICE(d) REQUIRE_START; if ((d) < 0 || (d) >= DEVICES) return INVALID_DEVICE

/* What a library such as CuPy does: it starts CUDA, queues a kernel and returns at once. */
void launch(int device, unsigned microseconds) {
    started = contexts[device].active = 1;
    contexts[device].queued_microseconds += microseconds;
}

/* What PyCUDA's autoinit does: it makes a context that is not primary, and keeps it current. */
void launch_in_own_context(unsigned microseconds) {
    started = own.active = 1;
    own.queued_microseconds += microseconds;
    current = &own;
}

int cuCtxGetCurrent(Context **context) { REQUIRE_START; *context = current; return OK; }

int cuDeviceGetCount(int *count) { REQUIRE_START; *count = DEVICES; return OK; }

int cuDeviceGet(int *device, int index) { REQUIRE_DEVICE(index); *device = index; return OK; }

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
    REQUIRE_DEVICE(device);
    *flags = 0;
    *active = contexts[device].active;
    return OK;
}

int cuDevicePrimaryCtxRetain(Context **context, int device) {
    REQUIRE_DEVICE(device);
    contexts[device].active = 1;
    *context = &contexts[device];
    return OK;
}

int cuCtxPushCurrent_v2(Context *context) {
    REQUIRE_START;
    if (context != contexts && context != contexts + 1 && context != &own) return INVALID_CONTEXT;
    current = context;
    return OK;
}

int cuCtxPopCurrent_v2(Context **context) {
    REQUIRE_START;
    if (!current) return INVALID_CONTEXT;
    *context = current;
    current = NULL;
    return OK;
}

int cuCtxSynchronize(void) {
    REQUIRE_START;
    if (!current) return INVALID_CONTEXT;
    usleep(current->queued_microseconds);
    current->queued_microseconds = 0;
    return OK;
}
