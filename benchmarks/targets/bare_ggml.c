/* A bare loop over one 3D convolution. Each input line is a count of calls; the answer is the
 * seconds for each. Usage: bare_ggml im2col|direct IC OC W H D */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "ggml-cpu.h"

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    if (argc != 7) return 2;
    int ic = atoi(argv[2]), oc = atoi(argv[3]);
    ggml_backend_t cpu = ggml_backend_cpu_init();
    ggml_backend_cpu_set_n_threads(cpu, 1);
    struct ggml_init_params params = {1 << 20, NULL, true};
    struct ggml_context *data = ggml_init(params), *ops = ggml_init(params);
    struct ggml_tensor *w = ggml_new_tensor_4d(data, GGML_TYPE_F16, 3, 3, 3, ic * oc);
    struct ggml_tensor *x =
        ggml_new_tensor_4d(data, GGML_TYPE_F32, atoi(argv[4]), atoi(argv[5]), atoi(argv[6]), ic);
    ggml_backend_alloc_ctx_tensors(data, cpu);
    for (int i = 0; i < ggml_nelements(w); i++)
        ((ggml_fp16_t *)w->data)[i] = ggml_fp32_to_fp16(drand48() - 0.5);
    for (int i = 0; i < ggml_nelements(x); i++) ((float *)x->data)[i] = drand48() - 0.5;
    struct ggml_cgraph *graph = ggml_new_graph(ops);
    ggml_build_forward_expand(
        graph, strcmp(argv[1], "direct")
                   ? ggml_conv_3d(ops, w, x, ic, 1, 1, 1, 1, 1, 1, 1, 1, 1)
                   : ggml_conv_3d_direct(ops, w, x, 1, 1, 1, 1, 1, 1, 1, 1, 1, ic, 1, oc));
    ggml_gallocr_alloc_graph(ggml_gallocr_new(ggml_backend_get_default_buffer_type(cpu)), graph);
    for (int calls; scanf("%d", &calls) == 1; fflush(stdout)) {
        for (int i = 0; i < calls; i++) {
            double start = now();
            ggml_backend_graph_compute(cpu, graph);
            printf("%.9f%c", now() - start, i + 1 < calls ? ' ' : '\n');
        }
    }
    return 0;
}
