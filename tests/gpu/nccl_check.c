/* nccl_check RANKS: every collective, type and reduction of the cuda backend against
 * the pattern. */
#include <stdio.h>
#include <stdlib.h>

#include "proto/util/clock.h"
#include "tests/gpu/test_rank.h"
#include "tests/unit/collective_case.h"
#include "worker/backend/cuda/library.h"

enum {
    BUFFER_BYTES = 4 << 20
};

static struct comm *connect_all(struct test_rank *self)
{
    unsigned char own[COMM_ID_SIZE] = {0}, all[PEER_MAX_RANKS * PEER_HANDLE_SIZE];
    test_rank_require(self, self->rank > 0 || self->cuda->comm_make_id(own, &self->err) == 0, "id");
    test_rank_exchange(self, own, all);
    struct comm *comm =
        self->cuda->comm_create(all, self->rank, self->size, clock_now() + SECONDS(60), &self->err);
    test_rank_require(self, comm, "create a communicator");
    return comm;
}

static void expect_right(struct test_rank *self, struct tester *tester, struct collective_case test)
{
    uint64_t wrong = tester_enqueue(tester, &test) ? tester_take_wrong(tester) : UINT64_MAX;
    self->err = tester->err;
    test_rank_require(self, wrong == (test.planted && self->rank == test.root),
                      "%s of %s (%s): %jd wrong", collective_op_names[test.op],
                      data_type_names[test.type], reduction_names[test.reduction], (intmax_t)wrong);
}

static void check_every_case(struct test_rank *self, struct tester *tester)
{
    /* NCCL reduces 8-bit floats only from Hopper on, and only in recent versions. */
    struct collective_case probe = {OP_ALL_REDUCE, TYPE_F8E4M3, .count = 1};
    int last_type = tester_enqueue(tester, &probe) ? TYPE_F8E5M2 : TYPE_BFLOAT16;
    if (self->rank == 0)
        printf("types up to %s\n", data_type_names[last_type]);

    for (int op = 0; op < OP_SEND; op++) {
        for (int type = 0; type <= last_type; type++)
            for (int how = 0; how <= (collective_reduces(op) ? REDUCE_AVG : REDUCE_SUM); how++)
                expect_right(self, tester,
                             (struct collective_case){op, type, how, 4099, type % self->size,
                                                      .in_place = (type + how) % 2});
        expect_right(self, tester,
                     (struct collective_case){op, TYPE_HALF, .count = 200001, .planted = true});
    }
}

static void check_without_native_calls(struct test_rank *self, struct tester *tester)
{
    nccl.AlltoAll = NULL;
    nccl.Gather = nccl.Scatter = NULL;
    for (int op = OP_ALLTOALL; op <= OP_SCATTER; op++)
        expect_right(
            self, tester,
            (struct collective_case){op, TYPE_FLOAT, .count = 999, .root = self->size - 1});
}

static void check_registered_graph(struct test_rank *self, struct tester *tester)
{
    const struct backend *cuda = self->cuda;
    struct tester registered = *tester;
    registered.recv = cuda->allocate(BUFFER_BYTES, true, &self->err);
    test_rank_require(self, registered.recv, "allocate");
    for (int symmetric = 0; symmetric < 2; symmetric++) {
        if (nccl_require(symmetric ? NCCL_HAS_WINDOWS : NCCL_HAS_REGISTRATION, &self->err) < 0)
            break;
        void *registration =
            cuda->comm_register(tester->comm, registered.recv, BUFFER_BYTES, symmetric, &self->err);
        test_rank_require(self, registration, "register");
        struct collective_case test = {OP_ALL_REDUCE, TYPE_FLOAT, .count = 4099, .in_place = true};
        expect_right(self, &registered, test);

        test_rank_require(self, cuda->graphs->begin(tester->stream, &self->err) == 0,
                          "begin a graph");
        test_rank_require(self, tester_enqueue(&registered, &test), "capture");
        struct graph *graph = cuda->graphs->end(tester->stream, &self->err);
        test_rank_require(self,
                          graph && cuda->graphs->launch(graph, tester->stream, &self->err) == 0,
                          "launch a graph");
        test_rank_require(self, tester_take_wrong(&registered) == 0, "the graph's result");
        cuda->graphs->destroy(graph);
        cuda->comm_deregister(tester->comm, registration);
    }
    cuda->release(registered.recv);
}

static void check_errors_carry_the_warning(struct test_rank *self, struct tester *tester)
{
    struct collective call = {OP_SEND, tester->send, NULL, 1, TYPE_FLOAT, .root = 99};
    int status = self->cuda->comm_enqueue(tester->comm, &call, tester->stream, &self->err);
    test_rank_require(self, status < 0 && strstr(self->err.text, "99"), "a send to nobody");
}

static void check_all(struct test_rank *self)
{
    struct tester tester;
    test_rank_require(self, tester_open(&tester, self->cuda, self->rank, self->size, BUFFER_BYTES),
                      "allocate");
    tester.comm = connect_all(self);
    check_every_case(self, &tester);
    check_without_native_calls(self, &tester);
    check_registered_graph(self, &tester);

    struct transport_info used;
    self->cuda->describe_transport(&used);
    if (self->rank == 0)
        printf("via %s on %s\n", used.transport, used.interface);
    test_rank_require(self, self->cuda->comm_destroy(tester.comm, &self->err) == 0, "destroy");
    self->cuda->forget_transport();
    self->cuda->describe_transport(&used);
    test_rank_require(self, !*used.transport && !*used.interface, "forget the transport");

    tester.comm = connect_all(self);
    check_errors_carry_the_warning(self, &tester);
    self->cuda->comm_abort(tester.comm);
    tester_close(&tester);
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fputs("usage: nccl_check RANKS\n", stderr);
        return EXIT_USAGE;
    }
    return test_rank_run((int)strtol(argv[1], NULL, 10), check_all);
}
