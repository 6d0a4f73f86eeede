// Prints the median microseconds of MPI_Allreduce on so many bytes of f32, in place.
// The method is that of bench/sums.go: a sample is the mean of a run of sums, back to back, on fresh data.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { FEWEST_SAMPLES = 3, MOST_SAMPLES = 1 << 17 };
static const double SECONDS = 0.25;

static int ascending(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static double median_seconds(float *data, int count) {
    static double samples[MOST_SAMPLES];
    int run = count > (64 << 10) / 4 ? 2 : 16, taken = 0;
    for (double began = MPI_Wtime();;) {
        for (int i = 0; i < count; i++) data[i] = (float)(1 + i % 251);
        int more = taken < FEWEST_SAMPLES || (taken < MOST_SAMPLES && MPI_Wtime() - began < SECONDS);
        MPI_Allreduce(MPI_IN_PLACE, &more, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD); // also lines the ranks up
        if (!more) break;
        double start = MPI_Wtime();
        for (int i = 0; i < run; i++) MPI_Allreduce(MPI_IN_PLACE, data, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        samples[taken++] = (MPI_Wtime() - start) / run;
    }
    qsort(samples, (size_t)taken, sizeof *samples, ascending);
    return samples[taken / 2];
}

int main(int argc, char **argv) {
    int rank, count = argc == 2 ? atoi(argv[1]) / 4 : 0;
    float *data = count > 0 ? aligned_alloc(64, ((size_t)count + 15) / 16 * 64) : NULL;
    if (!data) {
        fprintf(stderr, "usage: mpirun -n RANKS %s BYTES\n", argv[0]);
        return 2;
    }
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD); // makes the connections
    double seconds = median_seconds(data, count);
    if (rank == 0) printf("%.3f\n", seconds * 1e6);
    free(data);
    return MPI_Finalize();
}
