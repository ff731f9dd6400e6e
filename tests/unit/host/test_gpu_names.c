#include "unit.h"

#include "host/attempt/gpu_names.h"

#define TWO "GPU 0: NVIDIA A100 (UUID: GPU-aa11)\nGPU 1: Quadro (Max-Q) (UUID: GPU-bb22)\n"
#define SPLIT                                                                                      \
    TWO "  MIG 3g.20gb     Device  0: (UUID: MIG-cc33)\n"                                          \
        "  MIG 1g.5gb      Device  1: (UUID: MIG-dd44)\n"

TEST(gpus_are_named_by_uuid)
{
    static const char *const cases[][3] = {
        {TWO, NULL, "GPU-aa11,GPU-bb22"},
        {TWO, "1,0", "GPU-bb22,GPU-aa11"},
        {TWO, "GPU-bb, 1", "GPU-bb22"},
        {TWO, "", ""},
        {TWO, "-1", ""},
        {SPLIT, NULL, "GPU-aa11,MIG-cc33,MIG-dd44"},
        {SPLIT, "1", "MIG-cc33,MIG-dd44"},
        {SPLIT, "MIG-dd44", "MIG-dd44"},
        {"GPU 0: NVIDIA A100 (UUID: GPU-ff77)\n", "0", "GPU-ff77"}, /* inside a Slurm job */
        {"GPU 0: no UUID\nGPU is lost\n", NULL, "0"},
        {"", "2,3", "2,3"},
        {"  MIG 1g.5gb Device 0: (UUID: MIG-cc33)", NULL, ""},
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        SCOPED(strv_done) struct strv gpus = {0};
        gpu_names_resolve(cases[i][0], cases[i][1], &gpus);
        assert_owned_equal(strv_join(&gpus, ","), cases[i][2]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(gpus_are_named_by_uuid)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
