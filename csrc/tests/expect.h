#pragma once

#include <stdio.h>
#include <stdlib.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

// Ends the program, with a message in printf's style, unless the condition holds.
#define EXPECT(condition, ...)                                                                                         \
    do {                                                                                                               \
        if (condition) break;                                                                                          \
        fprintf(stderr, "%s:%d: ", __FILE__, __LINE__), fprintf(stderr, __VA_ARGS__), fputc('\n', stderr);             \
        _Exit(1);                                                                                                      \
    } while (0)
