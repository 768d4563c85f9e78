// Compiles and links only against a oneDNN that is new enough. Meson and tools/setup.sh ask so.
#include <oneapi/dnnl/dnnl.h>

_Static_assert(DNNL_VERSION_MAJOR * 100 + DNNL_VERSION_MINOR >= 311, "oneDNN is older than 3.11");

int main(void) {
    return dnnl_version()->major != DNNL_VERSION_MAJOR;
}
