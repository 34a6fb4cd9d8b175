/* Usage: ask glob|open|fopen PATH. Prints what the call finds, as a client's check would see it. */
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>

static int print_matches(const char *pattern)
{
    glob_t found;

    if (glob(pattern, 0, NULL, &found))
        return 1;
    for (size_t i = 0; i < found.gl_pathc; i++)
        puts(found.gl_pathv[i]);
    globfree(&found);
    return 0;
}

static int print_file(FILE *file)
{
    if (!file)
        return 1;
    for (int character; (character = getc(file)) != EOF;)
        putchar(character);
    return fclose(file) != 0;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    if (!strcmp(argv[1], "glob"))
        return print_matches(argv[2]);
    if (!strcmp(argv[1], "open"))
        return print_file(fdopen(open(argv[2], O_RDONLY), "r"));
    return print_file(fopen(argv[2], "r"));
}
