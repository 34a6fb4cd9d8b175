/* Stands in for another vendor's libpsm2. */
#include <psm2.h>

const char *psm2_error_get_string(psm2_error_t error)
{
    return error == PSM2_OK ? "success" : "failure";
}
