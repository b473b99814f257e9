#include "tests/unit/unit.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/plan/hostlist.h"

#define BOM "\xef\xbb\xbf"

static char folder[] = "/tmp/hostfile-XXXXXX";

static void write_file(const char *path, const char *text)
{
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    assert_int_equal(fclose(file), 0);
}

/* "user@name*slots/port" for each host in order, or "error: " and the message. */
static char *load(const char *argument)
{
    struct hostlist hosts;
    struct error err;
    if (hostlist_load(argument, MAX_RANKS_PER_WORKER, &hosts, &err) < 0)
        return xasprintf("error: %s", err.text);
    struct buf out = {0};
    for (size_t i = 0; i < hosts.count; i++) {
        const struct hostlist_entry *host = &hosts.at[i];
        buf_printf(&out, "%s%s%s%s", i ? " " : "", host->user ? host->user : "",
                   host->user ? "@" : "", host->name);
        if (host->slots)
            buf_printf(&out, "*%d", host->slots);
        if (host->port)
            buf_printf(&out, "/%d", host->port);
    }
    hostlist_free(&hosts);
    return buf_take(&out);
}

/* An `expected` that starts with "!" is part of the error. */
static bool gives(const char *argument, const char *shown, const char *expected)
{
    char *got = load(argument);
    bool right = *expected == '!' ? starts_with(got, "error: ") && strstr(got, expected + 1)
                                  : streq(got, expected);
    if (!right)
        print_error("%s\n  gives: %s\n  wanted: %s\n", shown, got, expected);
    free(got);
    return right;
}

static void check(const char *const cases[][2], size_t count, bool as_file)
{
    bool right = true;
    for (size_t i = 0; i < count; i++) {
        if (as_file)
            write_file("f", cases[i][0]);
        right &= gives(as_file ? "@f" : cases[i][0], cases[i][0], cases[i][1]);
    }
    assert_true(right);
}

static void arguments(void **state)
{
    static const char *const cases[][2] = {
        {"gpu[1-2]:8,[fd00::2]:4,fd00::1,::1", "gpu1*8 gpu2*8 fd00::2*4 fd00::1 ::1"},
        {"gpu01,GPU01,gpu01.example.,Gpu01.Example", "gpu01"},
        {"gpu01.example,gpu01:8", "gpu01.example*8"},
        {"n1.a,n1.b", "n1.a n1.b"},
        {"10.0.0.1,10.0.0.2,fd00::1,FD00:0::1", "10.0.0.1 10.0.0.2 fd00::1"},
        {"n1,n1.a,n1.b", "!n1 could be n1.a or n1.b"},
        {"-N2,n[1-4].a,-n4.a,-n3.b", "n1.a n3.a"},
        {"n1.a,n1.b,-n1", "!n1 could be n1.a or n1.b"},
        {"n1,-n1", "!every host is excluded"},
        {"ssh:ann@n[1-2],n3,bo@corp@n4,ssh:8", "ann@n1 ann@n2 n3 bo@corp@n4 ssh*8"},
        {"host,node,idle,server", "host node idle server"},
        {"1,2", "1 2"},
        {"n[1-4] -x n3", "!-x is an option of pdsh"},
        {"n1,8", "!\"8\" could be a host or a count"},
        {"a:1,b:2222", "!if that is ssh's port, write 'b port=2222'"},
        {"a:1,b port=2222,c", "a*1 b/2222 c"},
        {"a;reboot", "!is not a host name"},
        {"a,--oProxyCommand", "!is not a host name"},
        {"ssh:-oProxyCommand@a", "!is not a user name"},
        {"$(id)@a", "!is not a user name"},
        {"ann:hunter2@a", "!a host list takes no password"},
        {"a user=-F", "!is not a user name"},
        {"a port=22;id", "!port"},
        {"a port=65536", "!port"},
        {"", "!no host is named"},
        {"NODELIST STATE\nn1 idle", "n1"},
    };
    check(cases, COUNT_OF(cases), false);
}

static void launchers_files(void **state)
{
    static const char *const cases[][2] = {
        {"# rack 1\r\n\r\na slots=8 max_slots=8 # new\r\nb[1-2]:4\n\tc#d\n", "a*8 b1*4 b2*4 c"},
        {"a b, c\nd,e\n", "a b c d e"},
        {"n1 n2\nn3 n4\n", "n1 n2 n3 n4"},
        {"n1,n2\nn1,n3\n", "n1 n2 n3"},
        {"head\nnode\n", "head node"},
        {"node,n1\nn2,n3\n", "node n1 n2 n3"},
        {"login n1 n2\n", "login n1 n2"},
        {"login\nn1\nserver\nnode\n", "login n1 server node"},
        {"n1:8 n2:8\nn3:8 n4:8\n", "n1*8 n2*8 n3*8 n4*8"},
        {"n1 slots = 8\nn2 cpu= 4 max-slots =8\nn3 count=2 port=2222 username=ann\n",
         "n1*8 n2*4 ann@n3*2/2222"},
        {"ann@n1 slots=2\nbo@10.0.0.2 slots=2\n", "ann@n1*2 bo@10.0.0.2*2"},
        {"n1 // one\n/* n2\nn3 */\nn4 /* x */ slots=2\nn1\n", "n1 n4*2"},
        {"n1:8 ifhn=10.1.0.1 binding=user:0,1 user=ann\nn2:8\n", "ann@n1*8 n2*8"},
        {"-n3\nn[1-5]\n^n2\n^n9\n", "n1 n4 n5"},
        {BOM "n1\n" BOM "n2\n", "n1 n2"},
        {"n1\xc2\xa0n2\n", "n1 n2"},
        {"n1\n#include the new ones later\n# include n2\n#includes\n", "n1"},
        {"a\nb 8\n", "!f: line 2: \"8\" could be a host or a count"},
        {"n1 8\nn2 8\n", "!f: line 1: \"8\" could be a host or a count"},
        {"a:8\na:4\n", "!line 2: a has 8 slots in one place and 4 in another"},
        {"ann@a\nbo@A\n", "!line 2: a has user ann in one place and bo in another"},
        {"a port=1\na port=2\n", "!line 2: a has port 1 in one place and 2 in another"},
        {"a\nb slots=384\n", "!f: line 2: b has 384 slots"},
        {"a\nslots=8", "!line 2: slots=8 follows no host"},
        {"a slot=8\n", "!did you mean \"slots\""},
        {"n1,n2\nn3,n$4\n", "!line 2: \"n$4\" is not a host name"},
        {"n1,n$2\n", "!line 1: \"n$2\" is not a host name"},
        {"n1\n/* n2\n", "!line 2: a comment is never closed"},
        {"Host n1\n  HostName 10.0.0.1\n", "!line 1"},
        {"# nothing\n", "!f: no host is named"},
    };
    check(cases, COUNT_OF(cases), true);
}

static void output_of_sinfo(void **state)
{
    static const char *const cases[][2] = {
        {"NODELIST\nn[1-2]\n", "n1 n2"},
        {"HOSTNAMES\nn1\nn2\n", "n1 n2"},
        {"PARTITION AVAIL  TIMELIMIT  NODES  STATE NODELIST\n"
         "h100*        up 1-00:00:00      3  idle~ n[1-2],login\n"
         "h100*        up 1-00:00:00      1 alloc# n3\n"
         "empty      down   infinite      0    n/a \n",
         "n1 n2 login n3"},
        {"h100 up infinite 2 mix- n[1-2]\na100 up infinite 1 down* m1\nnone up 1:00 0 n/a\n",
         "n1 n2 m1"},
        {"PARTITION AVAIL  TIMELIMIT   NODES(A/I/O/T) NODELIST\nall* up infinite 0/2/0/2 n[1-2]\n",
         "n1 n2"},
        {"NODELIST   NODES PARTITION STATE \nn1  1  all* idle\nn1  1  h100 idle\nn2  1  all* "
         "drng\n",
         "n1 n2"},
        {"n1 1 h100 idle\nn1 1 a100 idle\n", "n1"},
        {"Tue Mar  3 09:05:00 2026\n"
         "NODELIST NODES PARTITION STATE CPUS S:C:T MEMORY AVAIL_FE REASON\n"
         "n1 1 all* idle 8 2:4:1 1000 (null) none\n"
         "n2 1 all* drained 8 2:4:1 1000 a,b bad host, see #4\n",
         "n1 n2"},
        {"REASON               USER      TIMESTAMP           NODELIST\n"
         "Not responding       slurm     2026-03-03T09:05:00 n[1-2]\n"
         "fan                  root      2026-03-03T09:05:00 n3\n",
         "n1 n2 n3"},
        {"n1 idle\nn2 drain\nn3 idle#\nn4 mixed+planned\n", "n1 n2 n3 n4"},
        {"h100 up infinite 1-infinite no NO all 2 idle n[1-2]\n", "n1 n2"},
        {"n1 h100*\nn1 a100\nn2 h100*\nn2 a100\n", "n1 n2"},
        {"n1 idle\n", "n1"},
        {"batch* n[1-2]\ndebug n3\n", "n1 n2 n3"},
        {"n1 n1 idle\nn2 n2 idle\n", "n1 n2"},
        {"a drain bad host\nb idle none\n", "!line 1: the hosts could be in column 1, column 3"},
        {"a idle\nb drain\n", "a b"},
        {"n[1-2],m1 idle\nn3 down*\n", "n1 n2 m1 n3"},
        {"idle n1\nidle n2\n", "n1 n2"},
        {"n1 batch*\nn1 debug\nn2 batch*\n", "n1 n2"},
        {"n1 gpu:8\nn2 gpu:8\n", "n1 n2"},
        {"n1 gpu:h100:8(S:0-1)\nn2 (null)\n", "n1 n2"},
        {"NODELIST|STATE\nn[1-2],m1|idle\n", "n1 n2 m1"},
        {"n[1-2],m1|idle\nn3|drained\n", "n1 n2 m1 n3"},
        {"n1 idle\nn2 idle\n-n2\n", "n1"},
        {"NODELIST,STATE\nn1,m1,idle\n", "!line 2: this row has 3 cells and the heading 2"},
        {"n1 idle\nn2 n3\n", "!line 1"},
        {"n1 spare\nn2 new\n", "!line 1: the hosts could be in column 1, column 2 or both"},
    };
    check(cases, COUNT_OF(cases), true);
}

static void etc_hosts(void **state)
{
    static const char *const cases[][2] = {
        {"10.0.0.1 n1 n1.example\n", "n1"},
        {"127.0.0.1\tlocalhost\n127.0.1.1\thead\n::1 localhost ip6-loopback\nfe00::0 ip6-localnet\n"
         "ff02::1 ip6-allnodes\n255.255.255.255 broadcasthost\nfe80::1%lo0 localhost\n"
         "10.0.0.1\tn1.example n1 # new\nfd00::1 n1\n10.0.0.2 node\n",
         "n1.example node"},
        {"127.0.0.1 localhost\n127.0.0.2 a\n127.0.0.3 b\n", "a b"},
        {"10.0.0.1 10.0.0.2\n10.0.0.3 10.0.0.4\n", "10.0.0.1 10.0.0.2 10.0.0.3 10.0.0.4"},
        {"10.0.0.1 idle\n10.0.0.2 down\n", "10.0.0.1 10.0.0.2"},
        {"10.0.0.1 n1#new\n", "n1"},
        {"10.0.0.1 slots=2\n", "10.0.0.1*2"},
        {"n1 10.0.0.1\nn2 10.0.0.2\n", "n1 n2"},
        {"n1,10.0.0.1\n", "!the hosts could be in column 1, column 2 or both"},
    };
    check(cases, COUNT_OF(cases), true);
}

static void spreadsheets(void **state)
{
    static const char *const cases[][2] = {
        {"host,gpus\nn1,8\nn2,8\n", "n1 n2"},
        {"hostname\nalpha\nserver\n", "alpha server"},
        {"\"Node Name\"\n\"n1\"\n\"n2\"\n", "n1 n2"},
        {"Node Name   State\nn1          idle\n", "n1"},
        {"sep=;\nRack;Host Name;Note\nr1;n1;a, b\n;;\nr1;n2;\"x;\ny \"\"z\"\"\"\n", "n1 n2"},
        {"Host inventory,,\nExported 2026-03-03,,\n,,\n#,Host,IP\n1,n1,10.0.0.1\n2,,10.0.0.2\n"
         ",Total,2\n",
         "n1 10.0.0.2"},
        {"GPU nodes\n\nip\tname\n10.0.0.1\tn1\t\n", "n1"},
        {"Rack #,BMC hostname,Hostname,eth0\nrack #1,b1,n1,10.0.0.1\nRack 2,,,\nr2,b2,n2,\n",
         "n1 n2"},
        {"name,role\nalpha,server\nbeta,node\n", "alpha beta"},
        {"host,slots,user,port\nn1,4,ann,2222\nn2,,,\n", "ann@n1*4/2222 n2"},
        {"host,switch,port,user,ssh user\nn1,s1,17,Ann Lee,ann\n", "ann@n1"},
        {BOM "host,gpus\nn1,8\n" BOM "gpus;host\n8;n2\n", "n1 n2"},
        {"n1\nn2\nhostname\nn3\n", "n1 n2 n3"},
        {"| Host | GPUs |\n|---|---|\n| n1 | 8 |\n", "n1"},
        {"host,gpus\nn[1,3],8 # two, for now\n# n2,8\n", "n1 n3"},
        {"n1 1 all* idle\nNODELIST STATE\nn2 idle\n", "n1 n2"},
        {"Rack A,N1,8\nhost,gpus\nn2,8\n", "!line 1: \"Rack A,N1,8\" could be hosts or the title"},
        {"n1,8\n", "n1"},
        {"\"\" idle\n", "idle"},
        {"GPU hosts\nn1\nn2\n", "n1 n2"},
        {"GPU hosts\nn1 n2\n", "!line 2: n2 is under the heading of hosts and n1 is not"},
        {"n1,n1.example,8\nn2,n2.example,8\n", "n1 n2"},
        {"name,ip\nn1,10.0.0.1\nip,name\n10.0.0.2,n2\n", "n1 n2"},
        {"host,\"a;b\"\nn1,x\n", "n1"},
        {"n1,r1\nn2,r2\n", "!line 1: the hosts could be in column 1, column 2 or both"},
        {"GPU inventory,\n,\nn1,8\nn2,8\n", "n1 n2"},
        {"n1,r1,8\nn$2,r1,8\nn3,r1,8\n", "!line 2: \"n$2\" is not a host name"},
        {"n1,r1,8\n,r2,8\n", "!the hosts could be in column 1, column 2 or both"},
        {"host,gpus\nn1 spare,\n", "!line 2: \"n1 spare\" is in the column of hosts"},
        {"gpus\n8\n", "!line 2: \"8\" could be a host or a count"},
        {"\"n1\";\"8\"\n\"n2\";\"8\"\n", "n1 n2"},
        {"n1\t8\nn2\t8\n", "n1 n2"},
        {"1,r1,n1,NVIDIA H100\n2,r1,n2,NVIDIA H100\n", "n1 n2"},
        {"10.0.0.1,n1\n10.0.0.2,n2\n", "n1 n2"},
        {"n1,\nn2,\n", "n1 n2"},
        {"n1,r1,8\nn2,r2,8\n", "!line 1: the hosts could be in column 1, column 2 or both"},
        {"host,host\nn1,n2\n", "!line 1: the hosts could be under"},
        {"host,rack\nn1,r1\n,r2\n", "!line 3: this row has nothing in the column of hosts"},
        {"host,gpus\n8,n1\n", "!line 2: \"8\" is in the column of hosts"},
        {"host,note\nn1,\"open\nn2,\n", "!line 2: a quote is never closed"},
        {"Asset,Count\nn1,8\nn2,8\n", "!line 1: \"Asset,Count\" could be hosts or a heading"},
        {"Production cluster\nn1\nn2\n", "!line 1: \"Production cluster\" could be hosts or a"},
        {"server\nclient\n", "!line 1: \"server\" could be a host or a heading"},
        {"alpha\nhost,gpus\nn1,8\n", "!line 1: \"alpha\" could be hosts or the title"},
        {"host,gpus\n", "!no host is named"},
    };
    check(cases, COUNT_OF(cases), true);
}

static void marks_in_a_table_may_be_data(void **state)
{
    static const char *const cases[][2] = {
        {"Ticket,Hostname\n,n1\n#4312,n2\n,n3",
         "!line 3: this could be a comment or the row of n2"},
        {"Ticket,Hostname\n,n1\n#4312,login",
         "!line 3: this could be a comment or the row of login"},
        {"Share,Hostname\n//nas/a,n2\n,n3", "!line 2: this could be a comment or the row of n2"},
        {"8,n1\n#4,n2\n8,n3", "!line 2: this could be a comment or the row of n2"},
        {"Ticket,Hostname\n,n1\n\"#4312\",n2\n#N/A,n3\n# new, mostly\n", "n1 n2 n3"},
        {"Job,Hostname\n,n1\nSum,n2\n", "!line 3: this row could be a total or the host n2"},
        {"Owner,Hostname\n@bob,n4\n-none,n5\n^up,n6\n-n6\n", "n4 n5"},
        {"REASON      USER NODELIST\n#4312 fan   root n1\nfan         root n2\n",
         "!line 2: this could be a comment or the row of n1"},
        {"REASON         USER NODELIST\nbad gpu #3     root n1\na b gpu3 #3    root login\n"
         "fan            root n2 # was n3\n",
         "n1 login n2"},
        {"REASON USER NODELIST\nbad gpu #3 root n1\n", "n1"},
        {"Partition Host\na n1 # was n2\n",
         "!line 2: the host could be before the comment or in it"},
        {"Serial #\tHost\nA1\tn1\nA2\tn2\n", "n1 n2"},
        {"Rack\t# GPUs\tHost\nr1\t8\tn1\n", "n1"},
        {"Serial #  Host\nA1  n1\nA2  n2\n", "!line 1: \"Serial \" could be hosts or a heading"},
        {"login # the main host\nn1\n", "login n1"},
        {"n1,see /* tmp\nn2,x\nn3,a/*/b", "n1 n2 n3"},
        {"Host,Note\nn1,see /* tmp\nn2,x\nn3,a/*/b", "n1 n2 n3"},
        {"Path,Host\n/* a,n1\nb */,n2\n", "!line 2: a table has no /* */ comments"},
        {"Host,Note,More\nn1,see #4,\"a\nb\"\n", "n1"},
        {"Hostname\tGPU\nn1\tH100\nn2\t\"\nn3\t\"\nn4\tA100",
         "!line 3: a quote runs over lines that look like rows"},
        {"Hostname,Notes\nn1,\"loose cable\nn2,ok\nn3,said \"fine\"",
         "!line 2: a quote is closed in the middle of a cell"},
        {"Hostname,Notes\nn1,\"loose cable\nfixed, we hope\"\nn2,ok", "n1 n2"},
    };
    check(cases, COUNT_OF(cases), true);
}

static void no_row_is_merged_or_lost(void **state)
{
    static const char *const cases[][2] = {
        {"Name,Private IP\nn1,10.0.0.1\nn1,10.0.0.2", "!line 3: n1 is at 10.0.0.2 here and at"},
        {"Name,IP\nn1,10.0.0.1\nN1,10.0.0.1", "n1"},
        {"10.0.0.1 worker\n10.0.0.2 worker\n10.0.0.3 master", "!line 2: worker is at 10.0.0.2"},
        {"System,Name,GPUs\nDGX-H100,n1,8\nDGX-H100,n2,8", "n1 n2"},
        {"Instance,Name\np5,n1\np5,n2", "n1 n2"},
        {"Machine,Name\nDGX-H100,n1\n", "!could be under \"Machine\" or \"Name\""},
        {"Hostname,Role,Type\nn1,GPU node,Server\nlogin,Login node,Server\nn2,GPU node,Server",
         "n1 login n2"},
        {"Name,Type\nn1,Host\nlogin,Host\nn2,Host\nhead,Host", "n1 login n2 head"},
        {"name type\nlogin host\nn2 host", "login n2"},
        {"n1,Host\nlogin,Host\nn2,Host", "!line 2: \"login,Host\" could be a row or a new heading"},
        {"host,gpus\nn1,8\nowner,host\nann,n2", "n1 n2"},
        {"host,gpus\nn1,8\nrack,host\nr1,n2", "!line 3: \"rack,host\" could be a row or a new"},
        {"IP,Hostname\n10.0.0.1,#N/A\n10.0.0.3,n3", "10.0.0.1 n3"},
        {"Hostname,IP\n#N/A,10.0.0.1\nn3,10.0.0.3", "10.0.0.1 n3"},
        {"Rack,Hostname\nr1,#N/A\nr1,n3", "!line 2: \"#N/A\" is in the column of hosts"},
        {"Hostname\n#REF!\nn3", "!line 2: \"#REF!\" names no host"},
        {"Rack,Hostname\n1,\n2,n3", "!line 2: this row has nothing in the column of hosts"},
        {"127.0.1.1 n1\n10.0.0.2 n2\n10.0.0.3 n3", "n1 n2 n3"},
        {"127.0.0.1 localhost n1\n10.0.0.2 n2", "n1 n2"},
        {"127.0.1.1 n1.local\n10.0.0.1 n1.example\n10.0.0.2 n2.example", "n1.example n2.example"},
        {"DGX01 compute\nDGX02 compute\nhost role\nn3 compute", "!line 2: \"DGX02 compute\" could"},
        {"GPU01,,\nGPU02,,\nhost,a,b\ngpu03,1,2", "GPU01 GPU02 gpu03"},
        {"Alpha\nBeta\nhost\nn1", "!line 2: \"Beta\" could be hosts or the title"},
        {"Spare n7\nhost\nn1", "!line 1: n7 looks like a host, but its line like a title"},
        {"head server\nn1\nn2", "!line 1: \"head server\" could be hosts or a title"},
        {"Hostname\nn1\nTotal", "!line 3: \"Total\" could be a host or a sum"},
        {"#, a comment\nn1", "n1"},
        {"H100 inventory,\nhost,gpus\nn1,8", "n1"},
    };
    check(cases, COUNT_OF(cases), true);
}

static void no_column_is_guessed(void **state)
{
    static const char *const unclear[] = {
        "gpu01 a100 idle\ngpu01 debug idle\ngpu02 h100 idle",
        "gpu01 p1 idle\ngpu01 p2 idle",
        "a100 gpu[01-02]\nh100 gpu[03-04]",
        "gpu01 cpu01\ngpu02 cpu02\ngpu03 cpu02",
        "gpu[01-02],head\ngpu[03-04],head",
        "rack1 gpu01\nrack1 gpu02",
        "gpu1 cpu1\ngpu2 cpu2\n",
        "H100,alpha,8\nH100,beta,8",
        ",H100,8\n,H100,4",
        "gpu01,a100,8\ngpu01,debug,8\ngpu02,h100,8",
        "c0,host\n1,a",
    };
    for (size_t i = 0; i < COUNT_OF(unclear); i++) {
        write_file("f", unclear[i]);
        assert_true(gives("@f", unclear[i], "!line 1: the hosts could be in column 1, column 2"));
    }
    static const char *const cases[][2] = {
        {"batch n1\nbatch n2\n", "n1 n2"},
        {"n1 batch\nn2 batch\nn3 debug\n", "n1 n2 n3"},
        {"n1 a100 idle\nn2 a100 idle\nn3 h100 idle", "n1 n2 n3"},
        {"n1 batch idle\nn1 debug idle\nn2 long idle", "n1 n2"},
        {"n1,H100,8\nn2,H100,8\nlogin,H100,0\nTotal,,16", "n1 n2 login"},
        {"n1,10.0.0.1,10.1.0.1\nn2,10.0.0.2,10.1.0.2", "n1 n2"},
    };
    check(cases, COUNT_OF(cases), true);
}

static void a_weak_heading_does_not_choose_other_machines(void **state)
{
    static const char unclear[] = "!line 1: the hosts could be in column 1 or column 2";
    static const char *const cases[][2] = {
        {"Asset,Jump host\nn1,bastion\nn2,bastion\n", unclear},
        {"Asset,BMC host,IP\nn1,b1,10.0.0.1\n", unclear},
        {"BMC host,IP\nb1,10.0.0.1\nb2,10.0.0.2\n", unclear},
        {"Worker,Name\nn1,Ann\nn2,Bo\n", unclear},
        {"Asset,Machine\nn1,DGX-H100\nn2,DGX-H100\n", unclear},
        {"Asset,Machine\nn1,DGX-H100\nn2,DGX-A100\n", unclear},
        {"GPU server\nn1\nn2\n", "n1 n2"},
        {"GPU server,Login node\nn1,login1\nn2,login1\n", "n1 n2"},
        {"Node ID,Head node\nn1,head1\nn2,head1\n", "n1 n2"},
        {"Hostname/IP,BMC hostname\nn1,b1\n", "n1"},
        {"GPU host,Name\nn1,Ann\n", "n1"},
        {"Rack,Storage node\nr1,n1\nr1,n2\n", "n1 n2"},
        {"Name,Serial\nn1,SN1\nn2,SN2\n", "n1 n2"},
        {"Name,Serial\nh100-01,SN1\nh100-02,SN2\n", "h100-01 h100-02"},
        {"Name,IP\nalpha,10.0.0.1\nbeta,10.0.0.2\n", "alpha beta"},
    };
    check(cases, COUNT_OF(cases), true);
}

static void no_label_becomes_a_host(void **state)
{
    static const char unclear[] = "!line 1: the hosts could be in column 1, column 2 or both";
    static const char *const cases[][2] = {
        {"n1 none\nn2 none\nn3 Not responding\n", "n1 n2 n3"},
        {"n1 batch\nn1 debug\nn2 batch\nn2 debug\n", "n1 n2"},
        {"n1,H100\nn2,H100\n", "n1 n2"},
        {"n1 h100-80gb\nn2 h100-80gb\nn3 a100\n", "n1 n2 n3"},
        {"Workers\nn1\nn2\n", "n1 n2"},
        {"PrivateIpAddress\n10.0.0.1\n10.0.0.2\n", "10.0.0.1 10.0.0.2"},
        {"InstanceId\nn1\nn2\n", "!line 1: \"InstanceId\" could be hosts or a heading"},
        {"n[1-4] batch\n", unclear},
        {"batch n[1-4]\n", unclear},
        {"n1,\nn2,spare\n", unclear},
        {",n1\nnew fan,n2\n", unclear},
        {"h100 alpha\nh100 beta\na100 alpha\n", unclear},
        {"h100-01 p1\nh100-01 p2\n", unclear},
        {"dgx-a100-1,mlx0\ndgx-a100-1,mlx1\n", unclear},
        {"h100-01,H100-SXM5-80GB\nh100-02,H100-SXM5-80GB\n", "h100-01 h100-02"},
        {"n1 login\nn2\n", unclear},
        {"login,n[1-2]\n", "login n1 n2"},
        {"Login\nGpu1\n", "Login Gpu1"},
    };
    check(cases, COUNT_OF(cases), true);
}

static void expect_notice(const char *text, const char *expected)
{
    write_file("f", text);
    int saved = dup(STDERR_FILENO), file = open("said", O_RDWR | O_CREAT | O_TRUNC, 0600);
    assert_true(saved >= 0 && file >= 0 && dup2(file, STDERR_FILENO) >= 0);
    free(load("@f"));
    dup2(saved, STDERR_FILENO);
    char said[512] = "";
    assert_true(pread(file, said, sizeof said - 1, 0) >= 0);
    close(file);
    close(saved);
    if (*expected ? !strstr(said, expected) : *said != '\0')
        fail_msg("said \"%s\", not \"%s\"", said, expected);
}

static void what_is_skipped_is_named(void **state)
{
    expect_notice("Our cluster,\nhost,gpus\nn1,8\nTotal,8\n",
                  "f: not read as hosts: \"Our cluster,\" (line 1), \"Total,8\" (line 4)\n");
    expect_notice("127.0.1.1 laptop\n10.0.0.2 n2\n", "\"laptop\" (line 1, taken for the machine");
    expect_notice("n[1-2]\n-m[1-2]\n", "excluded, but not in the list: m[1-2]\n");
    expect_notice("n01\n-n1\n", "not in the list: n1; it has n01 for n1\n");
    expect_notice("127.0.0.1 localhost\n127.0.1.1 head\n10.0.0.1 head\n", "");
    expect_notice("# ours\nhost,gpus\nn1,8\n#n2,8\nhost,gpus\nn3,8\n-n3\n", "");
}

static void files_name_files(void **state)
{
    assert_int_equal(mkdir("d", 0700) | mkdir("d/sub", 0700) | mkfifo("d/pipe", 0600), 0);
    write_file("d/all", "a\n#include sub/rack\n#include ./near # and this\n^table\n-^drained\n");
    write_file("d/sub/rack", "b\n#include more\n-e\n");
    write_file("d/more", "c\nd\n");
    write_file("d/table", "host,gpus\ne,8\nf,8\n");
    write_file("d/drained", "c\nd\n-d\n");
    write_file("near", "g\n");
    write_file("odd, name", "h\n");
    write_file("empty", "# none today\n");
    write_file("d/twice", "#include more\n#includesub/rack\n");
    write_file("d/lacking", "a\n#include rack9\n");
    write_file("d/caret", "n1\n^rack9\n");
    write_file("d/loop", "#include loop2\n");
    write_file("d/loop2", "#include loop\n");
    write_file("d/waits", "#include pipe\n");
    static const char *const cases[][2] = {
        {"^d/all", "a b d g f"},
        {"x,^d/more,@near,-c,-^empty", "x d g"},
        {"@d/more,-@d/drained", "d"},
        {"@odd, name", "h"},
        {"@d/twice", "c d b"},
        {"@d/lacking", "!d/lacking: line 2: cannot read d/rack9"},
        {"@d/caret", "!d/caret: line 2: cannot read d/rack9"},
        {"@d/loop", "!d/loop includes itself"},
        {"@d/waits", "!d/pipe is not a regular file"},
    };
    check(cases, COUNT_OF(cases), false);
}

static void includes_have_limits(void **state)
{
    for (int i = 0; i < 20; i++) {
        char path[16], text[64];
        snprintf(path, sizeof path, "deep%d", i);
        snprintf(text, sizeof text, i < 19 ? "#include deep%1$d\n#include deep%1$d\n" : "n%d\n",
                 i + 1);
        write_file(path, text);
    }
    struct buf many = {0};
    for (int i = 0; i < 17; i++)
        buf_puts(&many, "n[1-65536]\n");
    write_file("many", many.data);
    buf_free(&many);
    static const char *const cases[][2] = {
        {"@deep10", "n20"},
        {"@deep0", "!more than 16 deep"},
        {"@deep5", "!more than 4096 files"},
        {"@many", "!line 17: more than 1048576 names"},
        {"n[1-65536],m", "!more than 65536 hosts"},
    };
    check(cases, COUNT_OF(cases), false);
}

static void a_file_without_its_at_sign_is_pointed_out(void **state)
{
    assert_int_equal(mkdir("gpu01", 0700) | mkdir("nodes", 0700), 0);
    write_file("hosts.txt", "a\n");
    write_file("rack1", "gpu[01-02]\n");
    write_file("gpu02", "driver 550.54: ok\n");
    write_file("gpu03", "gpu03 slots=8\n");
    write_file("gpu04", "");
    static const char *const cases[][2] = {
        {"hosts.txt", "!write @hosts.txt"},
        {"./rack1", "!write @./rack1"},
        {"rack1", "!write @rack1"},
        {"rack1,", "rack1"},
        {"gpu01", "gpu01"},
        {"nodes", "nodes"},
        {"gpu02", "gpu02"},
        {"gpu03", "gpu03"},
        {"gpu04", "gpu04"},
    };
    check(cases, COUNT_OF(cases), false);
}

static int enter_folder(void **state)
{
    return mkdtemp(folder) ? chdir(folder) : -1;
}

static int remove_entry(const char *path, const struct stat *file, int kind, struct FTW *walk)
{
    return remove(path);
}

static int remove_folder(void **state)
{
    return nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(arguments),
        cmocka_unit_test(launchers_files),
        cmocka_unit_test(output_of_sinfo),
        cmocka_unit_test(etc_hosts),
        cmocka_unit_test(spreadsheets),
        cmocka_unit_test(marks_in_a_table_may_be_data),
        cmocka_unit_test(no_row_is_merged_or_lost),
        cmocka_unit_test(no_column_is_guessed),
        cmocka_unit_test(a_weak_heading_does_not_choose_other_machines),
        cmocka_unit_test(no_label_becomes_a_host),
        cmocka_unit_test(what_is_skipped_is_named),
        cmocka_unit_test(files_name_files),
        cmocka_unit_test(includes_have_limits),
        cmocka_unit_test(a_file_without_its_at_sign_is_pointed_out),
    };
    return cmocka_run_group_tests(tests, enter_folder, remove_folder);
}
