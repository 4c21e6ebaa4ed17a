/* A TensorRT that has no plugins and makes nothing: enough for its provider to read options. */
#include <stdio.h>
#include <stdlib.h>

static long nothing(void) { return 0; }
static void *methods[256] = {[0 ... 255] = nothing};
static void *object[2] = {methods, object}; /* its methods, and the object that implements them */

int getInferLibVersion(void) { return 101601; }
void *getPluginRegistry(void) { return object; }
void *createInferRuntime_INTERNAL(void) { return object; }
void *createInferBuilder_INTERNAL(void) { exit(puts("asked for a builder") < 0); }
void *createInferRefitter_INTERNAL(void) { return 0; }
void *createNvOnnxParser_INTERNAL(void) { return 0; }
void *createNvOnnxParserRefitter_INTERNAL(void) { return 0; }
int initLibNvInferPlugins(void) { return 1; }
