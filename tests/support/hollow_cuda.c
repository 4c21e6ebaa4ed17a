/* The CUDA calls that must do something for a session to open. All others return success. */
#include <stdlib.h>
#include <string.h>

int cudaGetDeviceCount(int *count) { return *count = 1, 0; }
int cudaGetDevice(int *device) { return *device = 0, 0; }
int cudaMemGetInfo(size_t *unused, size_t *all) { return *unused = *all = 1ul << 36, 0; }
int cudaMalloc(void **address, size_t size) { return !(*address = aligned_alloc(256, size)); }
int cudaMallocHost(void **address, size_t size) { return cudaMalloc(address, size); }
int cudaFree(void *address) { return free(address), 0; }
int cudaFreeHost(void *address) { return cudaFree(address); }
int cudaMemcpy(void *to, const void *from, size_t size) { return memcpy(to, from, size), 0; }
int cudaMemcpyAsync(void *to, const void *from, size_t size) { return cudaMemcpy(to, from, size); }

/* CUDA 13's cudaDeviceProp, of which the compute capability is enough. */
int cudaGetDeviceProperties(int *properties) {
    memset(properties, 0, 512);
    properties[360 / sizeof(int)] = 9;
    return 0;
}
