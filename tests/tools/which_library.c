/* Prints the file that provides PSM2 to a program whose RPATH names another libpsm2. */
#include <dlfcn.h>
#include <psm2.h>
#include <stdio.h>

int main(void)
{
    Dl_info info;

    if (!psm2_error_get_string(PSM2_OK) ||
        !dladdr(dlsym(RTLD_DEFAULT, "psm2_error_get_string"), &info))
        return 1;
    puts(info.dli_fname);
    return 0;
}
