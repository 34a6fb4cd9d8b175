/* Succeeds if the driver that it finds has a GPU. */
#include "calls.h"

int main(void)
{
    int device;

    return cuInit(0) != CU_OK || cuDeviceGet(&device, 0) != CU_OK;
}
