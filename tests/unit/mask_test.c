/* What is hidden and what is left. In the tables, # stands for a hash. */
#include <sodium.h>
#include <stdlib.h>

#include "proto/util/mask.h"
#include "proto/util/mask_words.h"
#include "tests/unit/unit.h"

#define KEY "000102030405060708090a0b0c0d0e0f"

/* Frees the text. */
static void assert_reads(struct buf *text, const char *expected)
{
    struct buf plain = {0};
    for (const char *at = buf_text(text), *end = at + text->length; at < end;) {
        size_t token = mask_token_length(at, end);
        buf_append(&plain, token ? "#" : at, 1);
        at += MAX_OF(token, 1);
    }
    assert_string_equal(buf_text(&plain), expected);
    buf_free(&plain);
    buf_free(text);
}

/* A second mask with another key must find nothing left to do. */
static void assert_output(const char *text, const char *expected)
{
    struct mask mask = {.key = KEY}, second = {.key = "another"};
    struct buf once = {0}, twice = {0};
    mask_output(&mask, text, strlen(text), &once);
    mask_output(&second, buf_text(&once), once.length, &twice);
    assert_string_equal(buf_text(&twice), buf_text(&once));
    assert_reads(&once, expected);
    buf_free(&twice);
    mask_free(&mask);
    mask_free(&second);
}

static void values_in_output_are_hidden(void **unused)
{
    static const char *const cases[][2] = {
        {"HF_TOKEN=a b=c d", "HF_TOKEN=#"},
        {"ANYTHING=12", "ANYTHING=#"},
        {"pin=1234\r\n", "pin=#\r\n"},
        {"name=x", "name=#"},
        {"https_proxy=http://u:p@h", "https_proxy=#"},
        {"gpu01: A=x y", "gpu01: A=#"},
        {"gpu01:  7: A=x y", "gpu01:  7: A=#"},
        {"[1,0]<stdout>:A=x y", "[1,0]<stdout>:A=#"},
        {"declare -x A=\"x \\\" y\"", "declare -x A=\"#\""},
        {"export A='it'\\''s x'", "export A='#'"},
        {"A=\"x\" and more", "A=#"},
        {"+ env 'A=x y' B=$'x\\ny' run", "+ env 'A=#' B=$'#' run"},
        {"+ env A=$x y", "+ env A=#"},
        {"+ export A=x y", "+ export A=#"},
        {"bad A=x, going on", "bad A=#, going on"},
        {"bad a=x and password=12 here", "bad a=# and password=# here"},
        {"['A=x y', 'PATH=/bin']", "['A=#', 'PATH=/bin']"},
        {"GET /?token=x&a=b 200", "GET /?token=# 200"},
        {"h:1:1 [0] NCCL INFO NCCL_X set by environment to a b",
         "h:1:1 [0] NCCL INFO NCCL_X set by environment to #"},
        {"from https://u:p/q@r@h/a@b failed", "from https://#@h/a@b failed"},
        {"from https://token@h and u:p@db:5432", "from https://#@h and u:#@db:5432"},
        {"> Authorization: Bearer x", "> Authorization: Bearer #"},
        {"authorization: basic eDp5", "authorization: basic #"},
        {"{\"token\": \"x y\", \"n\": 1}", "{\"token\": \"#\", \"n\": 1}"},
        {"aws_secret_access_key = x", "aws_secret_access_key = #"},
        {"environ({'SECRET_KEY': 'x', 'SSHPASS': 'y', 'SLURM_JWT': 'z', 'HOME': '/h'})",
         "environ({'SECRET_KEY': '#', 'SSHPASS': '#', 'SLURM_JWT': '#', 'HOME': '/h'})"},
        {"[('DB_PASS', 'x'), ('HOME', '/h')]", "[('DB_PASS', '#'), ('HOME', '/h')]"},
        {"  AZURE_STORAGE_KEY: x", "  AZURE_STORAGE_KEY: #"},
        {"MY_KEY = x", "MY_KEY = #"},
        {"MY_KEY\tx", "MY_KEY\t#"},
        {"setenv NGC_API_KEY x", "setenv NGC_API_KEY #"},
        {"HF_TOKEN is hf_Zq81xLp0", "HF_TOKEN #"},
        {"- name: A\n  value: x", "- name: A\n  value: #"},
        {"machine h login u password Zq81xLp0", "machine h login u password #"},
        {"+ wandb login Zq81xLp0", "+ wandb login #"},
        {"password: two Zq81xLp0", "password: #"},
        {"{password: hunter, user: me}", "{password: #, user: me}"},
        {"+ curl -u admin:x https://h/a", "+ curl -u admin:# https://h/a"},
        {"+ docker login -u me -p x nvcr.io", "+ docker login -u me -p # nvcr.io"},
        {"Authorization: AWS4 x, y", "Authorization: #"},
        {"+ curl -H 'Cookie: a=b; c=d' h", "+ curl -H 'Cookie: #' h"},
        {"level=error msg=\"bad A=x here\" b=y", "level=error msg=\"bad A=# here\" b=#"},
        {"sent otp=48291734 pw=12345678 len=48291734", "sent otp=# pw=# len=48291734"},
        {"srun: --nodes=2 --hook=x", "srun: --nodes=2 --hook=#"},
        {"Your token is: Zq81xLp0/a+b==", "Your token is: #"},
        {"HF_TOKEN -> Zq81xLp0", "HF_TOKEN -> #"},
        {"wandb login --relogin Zq81xLp0", "wandb login --relogin #"},
        {"mysql -u root -pZq81xLp0", "mysql -u root -p#"},
        {"machine h login u password hunter2", "machine h login u password #"},
        {"PATH=/bin TOKEN=x", "PATH=/bin TOKEN=#"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_output(cases[i][0], cases[i][1]);
}

static void a_value_may_have_several_lines(void **unused)
{
    static const char *const cases[][2] = {
        {"A=one\ntwo and\nthree\nPATH=/bin\nno GPU here\n", "A=#\n#\n#\nPATH=/bin\nno GPU here\n"},
        {"A={\n  \"a\": 1\nAbCdEfGh==\n", "A=#\n#\n#\n"},
        {"A=x\nno GPU here\nsrun: error: h\nB=y\n", "A=#\nno GPU here\nsrun: error: h\nB=#\n"},
        {"a: A=x\nb: no GPU\na: y z\na: B=x\n", "a: A=#\nb: no GPU\na: #\na: B=#\n"},
        {"declare -x A=\"x\ny: z\nB=w\"\nso far\n", "declare -x A=\"#\n#\n#\"\nso far\n"},
        {"MODE=batch\nUnable to allocate on gpu-1\nEXIT=1\n",
         "MODE=#\nUnable to allocate on gpu-1\nEXIT=1\n"},
        {"SECRET=x\nmy own three words\nB=y\n", "SECRET=#\n#\nB=#\n"},
        {"A=x\nand then use Zq81xLp0\nB=y\n", "A=#\n#\nB=#\n"},
        {"-----BEGIN EC PRIVATE KEY-----\nAbCdEfGh\n", "-----BEGIN EC PRIVATE KEY-----\n#\n"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_output(cases[i][0], cases[i][1]);
}

static void diagnostics_survive(void **unused)
{
    static const char *const lines[] = {
        "status=12 opcode=0 vendor err 129 hca mlx5_0",
        "NCCL WARN NET/IB: Got completion from peer 10.0.0.2<4711> with status=12 opcode=0 len=4",
        "NCCL WARN with status=IBV_WC_RETRY_EXC_ERR(12) opcode=IBV_WC_SEND(0) vendor_err=129",
        "h:1:2 [0] NCCL INFO NET/IB : Using [0]mlx5_0:1/IB [RO]; OOB eth0:10.0.0.1<0>",
        "NCCL INFO made name=mlx5_0 set_ece={supported=1, mask=0x0} fifoRkey=0x1f comm=(nil)",
        "h:1:2 [0] NCCL INFO NCCL_SOCKET_IFNAME set by environment to =eth0",
        "NCCL_IB_HCA==mlx5_0:1,mlx5_1:1",
        "LD_LIBRARY_PATH=/opt/a:/opt/b",
        "keystone1: root@keystone1: Permission denied (publickey,password).",
        "cat: /h/token: Permission denied\nroot@c: Permission denied (publickey).",
        "Couldn't create the token: Connection refused",
        "cat: /h/key: Input/output error",
        "Bearer token missing, and HF_TOKEN is not set",
        "turkey-01: root@turkey-01: Host key verification failed.",
        "time=\"2026-01-01T00:00:00Z\" level=error msg=\"nvidia-container-cli: driver not loaded\"",
        "Host key for x3005c0s13b0n0 has changed",
        "login failed: wrong password for this user",
        "errno=ENOENT",
        "Error: CUDA_ERROR=802 with req_type=Send",
        "gpu01: ssh ended with status 255",
        "pulling docker://nvcr.io/a/b:1@sha256:0a from http://h:80/c@d",
    };
    for (size_t i = 0; i < COUNT_OF(lines); i++)
        assert_output(lines[i], lines[i]);
}

static void a_hidden_value_is_struck_where_it_stands_bare(void **unused)
{
    assert_output("got hunter2.\nTOKEN=hunter2", "got #.\nTOKEN=#");
    assert_output("use A=Zq81xLp0 now\nsent xZq81xLp0x", "use A=# now\nsent x#x");
    assert_output("use A=0123456789abcdef now\ncut 0123456789a\n", "use A=# now\ncut #\n");
    assert_output("use A=1 B=disabled C=/usr/local\n1 disabled /usr/local",
                  "use A=1 B=# C=#\n1 disabled /usr/local");

    struct mask mask;
    struct buf out = {0};
    const char *text = "hunter2 and gpu-node-01; then: 2 + 2";
    setenv("SOME_PASSWORD", "hunter2", true);
    setenv("SOME_HOST", "gpu-node-01", true);
    setenv("SOME_TEXT", "first\nthen: 2 + 2", true);
    mask_init(&mask, NULL);
    mask_output(&mask, text, strlen(text), &out);
    assert_reads(&out, "# and gpu-node-01; #");
    mask_free(&mask);
}

static void ordinary_words_and_hosts_are_not(void **unused)
{
    assert_output("token: Permission\nc: Permission denied", "token: #\nc: Permission denied");
    assert_output("use A=gpu-node-1 B=gpu-node\nto gpu-node-12, gpu-node-1",
                  "use A=# B=#\nto gpu-node-12, gpu-node-1");
    assert_output("use A=me@gpu-node-1\nas me@gpu-node-12 or me@gpu-node-1",
                  "use A=#\nas me@gpu-node-12 or #");
    assert_output("PBS_O_HOST=x3005c0s13b0n0\nssh: x3005c0s13b0n0 is down",
                  "PBS_O_HOST=#\nssh: x3005c0s13b0n0 is down");
}

static void assert_argument(char *option, const char *value, const char *expected)
{
    struct mask mask = {.key = KEY};
    struct buf out = {0}, wanted = {0};
    mask_command(&mask, "pgctl", (char *[]){option, (char *)value, NULL}, &out);
    buf_printf(&wanted, "pgctl %s ", option);
    text_append_shell_word(&wanted, expected);
    assert_reads(&out, buf_text(&wanted));
    buf_free(&wanted);
    mask_free(&mask);
}

static void values_in_commands_are_hidden(void **unused)
{
    static const char *const cases[][2] = {
        {"env A='x y' B=\"z\" c=12 D=x\\ y srun", "env A='#' B=\"#\" c=# D=# srun"},
        {"srun --export=ALL,T=x,y,NCCL_DEBUG=INFO -N2",
         "srun --export=ALL,T=#,NCCL_DEBUG=INFO -N2"},
        {"srun --export='ALL,T=x y' -N2", "srun --export='ALL,T=#' -N2"},
        {"mpirun -x T=x -xU=y -genv V z -np 2", "mpirun -x T=# -xU=# -genv V # -np 2"},
        {"docker run -e \"T=x y\" --env=U=x i", "docker run -e \"T=#\" --env=U=# i"},
        {"sh -c 'export T=x; env U=y' z", "sh -c 'export T=#; env U=#' z"},
        {"sh -c \"env T=\\\"x y\\\" z\"", "sh -c \"env T=\\\"#\\\" z\""},
        {"T=$(echo x y) run", "T=# run"},
        {"sshpass -p 'x y' ssh -p 22", "sshpass -p '#' ssh -p 22"},
        {"/bin/sshpass -px=y ssh", "/bin/sshpass -p# ssh"},
        {"run --password x --token=y --api-key 'z z'", "run --password # --token=# --api-key '#'"},
        {"wrap --setenv HF_TOKEN x --env SSHPASS y go on",
         "wrap --setenv HF_TOKEN # --env SSHPASS # go on"},
        {"wrap -u a:x -ub:y --user='c:z z' go", "wrap -u a:# -ub:# --user='c:#' go"},
        {"k --overrides={\"env\":[{\"name\":\"HF_TOKEN\",\"value\":\"x\"}]} go",
         "k --overrides={\"env\":[{\"name\":\"HF_TOKEN\",\"value\":\"#\"}]} go"},
        {"w --pw=x --license=y --code=482917 --tries=12",
         "w --pw=# --license=# --code=# --tries=12"},
        {"plink -pw x --hf hf_Zq81xLp0 --mode fast", "plink -pw # --hf # --mode fast"},
        {"ssh -o SetEnv=T=x", "ssh -o SetEnv=T=#"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_argument("--launcher", cases[i][0], cases[i][1]);
}

static void ordinary_options_stay(void **unused)
{
    static char *const cases[][2] = {
        {"--set", "collective.iters=5"},
        {"--set", "collective.env.NCCL_ALGO=Ring"},
        {"--inject", "hang-unless=NCCL_P2P_DISABLE=1:rank=1"},
        {"--hosts", "a slots=2,a:8,root@b"},
        {"--out=x", "--key-file=key"},
        {"--out", "results/LR=3"},
        {"--launcher", "srun --ntasks-per-node=8 --gres=gpu:8 --export=ALL,NCCL_DEBUG=INFO"},
        {"--launcher", "srun -pbatch -w x3005c0s13b0n0 --nodelist x3005c0s13b0n0 --mpi=pmix"},
        {"--launcher", "torchrun --nproc_per_node=8 --rdzv-endpoint=h:29500 --no-python"},
        {"--launcher", "mpirun --map-by ppr:8:node:PE=4 -x PATH -np=4"},
        {"--launcher", "docker run --mount type=bind,src=/a,dst=/b --ulimit memlock=-1 i"},
        {"--launcher", "docker run -u 1000:1000 -e HF_TOKEN --rm i"},
        {"--ssh", "ssh -o BatchMode=yes -opasswordauthentication=no -p 22"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_argument(cases[i][0], cases[i][1], cases[i][1]);
}

static void a_value_has_one_hash_in_a_run_and_another_in_the_next(void **unused)
{
    struct mask mask, peer, next;
    struct buf hash = {0}, command = {0}, output = {0}, other = {0}, later = {0};
    mask_init(&mask, NULL);
    mask_init(&peer, mask.key);
    mask_init(&next, NULL);
    mask_value(&mask, "NCCL_X", "x y", &hash);
    mask_command(&peer, "pgctl", (char *[]){"--ssh=env NCCL_X=\"x y\" ssh", NULL}, &command);
    mask_output(&peer, "h: NCCL_X=x y\n", strlen("h: NCCL_X=x y\n"), &output);
    mask_value(&peer, "NCCL_X", "x z", &other);
    mask_value(&next, "NCCL_X", "x y", &later);
    assert_contains(command.data, hash.data);
    assert_contains(output.data, hash.data);
    assert_string_not_equal(other.data, hash.data);
    assert_string_not_equal(later.data, hash.data);
    assert_reads(&hash, "#");
    buf_free(&command);
    buf_free(&output);
    buf_free(&other);
    buf_free(&later);
    mask_free(&mask);
    mask_free(&peer);
    mask_free(&next);
}

static void only_harmless_variables_show_their_values(void **unused)
{
    static const char *const cases[][3] = {
        {"NCCL_IB_PKEY", "3", "3"},
        {"NCCL_IB_HCA", "=mlx5_0:1", "=mlx5_0:1"},
        {"NCCL_ALGO", "allreduce:tree;ring", "allreduce:tree;ring"},
        {"NCCL_SHARP_DISABLE", "0", "0"},
        {"NCCL_SHARP_DISABLE", "10", "#"},
        {"NCCL_ALGO_2", "Ring", "#"},
        {"NCCL_HOOK", "https://h/x", "#"},
        {"NCCL_TOPO_FILE", "https://u:p@h/x", "https://#@h/x"},
    };
    struct mask mask = {.key = KEY};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buf out = {0};
        mask_value(&mask, cases[i][0], cases[i][1], &out);
        assert_reads(&out, cases[i][2]);
    }
    mask_free(&mask);
}

static void a_message_hides_what_it_quotes(void **unused)
{
    struct buf out = {0};
    mask_message("unexpected \"A=x y\"; write STEP.PARAM=VALUE or slots=8, not s.token=x", &out);
    assert_reads(&out, "unexpected \"A=#\"; write STEP.PARAM=VALUE or slots=8, not s.token=#");
}

/* Were any of these quadratic, it would take hours. */
static void repetitive_input_is_no_trouble(void **unused)
{
    static const char *const units[] = {"a",
                                        "a=",
                                        "PATH=",
                                        "://",
                                        "://1:",
                                        ":",
                                        "a:",
                                        "'",
                                        " ",
                                        "a=1 ",
                                        "@",
                                        "A=x\n",
                                        ",A=x,",
                                        "A=\"\n",
                                        "-p ",
                                        "<",
                                        "a\"",
                                        "+",
                                        "a: ",
                                        "token: a b ",
                                        "-u,",
                                        "A_KEY ",
                                        "HOST=",
                                        "key:Zq81xLp0/",
                                        "--a Zq81xLp0=",
                                        "-pZq81xLp0/",
                                        "key Zq81xLp0/"};
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        struct mask mask = {.key = KEY};
        struct buf text = {0}, out = {0};
        buf_puts(&text, "so TOKEN=aaaaaaaaaaaaaaaaaaaaaaaab ");
        while (text.length < 1 << 20)
            buf_puts(&text, units[i]);
        mask_output(&mask, text.data, text.length, &out);
        assert_true(starts_with(out.data, "so TOKEN=" MASK_OPENING));
        buf_free(&text);
        buf_free(&out);
        mask_free(&mask);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(values_in_output_are_hidden),
        cmocka_unit_test(a_value_may_have_several_lines),
        cmocka_unit_test(diagnostics_survive),
        cmocka_unit_test(a_hidden_value_is_struck_where_it_stands_bare),
        cmocka_unit_test(ordinary_words_and_hosts_are_not),
        cmocka_unit_test(values_in_commands_are_hidden),
        cmocka_unit_test(ordinary_options_stay),
        cmocka_unit_test(a_value_has_one_hash_in_a_run_and_another_in_the_next),
        cmocka_unit_test(only_harmless_variables_show_their_values),
        cmocka_unit_test(a_message_hides_what_it_quotes),
        cmocka_unit_test(repetitive_input_is_no_trouble),
    };
    return sodium_init() < 0 ? 1 : cmocka_run_group_tests(tests, NULL, NULL);
}
