/* TensorFlow's two forms of TF_CONFIG, with one rank on each host. Pure. */
#include "base/json.h"
#include "launch/launch.h"
#include "spec/ports.h"

/* Runs this host's parameter server around the rank. The master's script needs every server, so the
 * other hosts wait for the end of a connection that it holds. It keeps to Python 3.6, which the
 * images of TensorFlow 1 have. */
static const char server_program[] =
    "import json, os, socket, subprocess, sys, time\n"
    "env = dict(os.environ)\n"
    "os.environ['CUDA_VISIBLE_DEVICES'] = '-1'\n"
    "import tensorflow as tf\n"
    "index, port, timeout = map(int, sys.argv[1:4])\n"
    "cluster = json.loads(os.environ['TF_CONFIG'])['cluster']\n"
    "master = cluster['master'][0].rpartition(':')[0]\n"
    "server = tf.distribute.Server(tf.train.ClusterSpec(cluster), 'ps', index)\n"
    "deadline = time.monotonic() + timeout\n"
    "if index == 0:\n"
    "    door = socket.socket()\n"
    "    door.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)\n"
    "    door.bind(('', port))\n"
    "    door.listen(len(cluster['ps']))\n"
    "links = []\n"
    "while len(links) < (1 if index else len(cluster['worker'])):\n"
    "    left = deadline - time.monotonic()\n"
    "    if left <= 0:\n"
    "        raise TimeoutError('the parameter servers did not all start within %d s' % timeout)\n"
    "    try:\n"
    "        if index == 0:\n"
    "            door.settimeout(left)\n"
    "            links.append(door.accept()[0])\n"
    "        else:\n"
    "            links.append(socket.create_connection((master, port), left))\n"
    "    except OSError:\n"
    "        time.sleep(0.2)\n"
    "code = subprocess.call(sys.argv[4:], env=env)\n"
    "if index and code == 0:\n"
    "    links[0].settimeout(None)\n"
    "    links[0].setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)\n"
    "    try:\n"
    "        links[0].recv(1)\n"
    "    except OSError:\n"
    "        pass\n"
    "os._exit(code if code >= 0 else 128 - code)\n";

static size_t own_index(const struct launch_job *job)
{
    return launch_index_of(job->config->distribution_hosts, job->config->current_host);
}

/* Of the hosts from `first` up to `end`, or to the last. */
static json_t *addresses(const struct launch_job *job, enum port_use use, size_t first, size_t end)
{
    const struct pyvalue *hosts = job->config->distribution_hosts;
    json_t *list = json_array();
    for (size_t i = first; i < MIN(end, hosts->items.len); i++) {
        const char *host = hosts->items.items[i]->text;
        int port = ports_get(job->base_port, use, launch_index_of(job->config->hosts, host));
        SCOPED(freep)
        char *address = xasprintf("%s:%d", i == 0 ? job->master_address : host, port);
        json_array_append_new(list, json_text(address));
    }
    return list;
}

static void add_task(const struct launch_job *job, struct launch_plan *plan, json_t *cluster,
                     const char *type, size_t index)
{
    SCOPED_JSON json_t *root = json_pack("{so ss s{sI ss}}", "cluster", cluster, "environment",
                                         "cloud", "task", "index", (json_int_t)index, "type", type);
    SCOPED(freep) char *text = json_dumps(root, JSON_ENSURE_ASCII);
    strv_setenv(plan->env, "TF_CONFIG", text);
    SCOPED(freep) char *rank = xasprintf("%zu", own_index(job));
    launch_add_rank(job, plan, rank);
}

bool launch_tf_mirrored(const struct launch_job *job, struct launch_plan *plan, struct error *err)
{
    (void)err;
    json_t *cluster = json_pack("{so}", "worker", addresses(job, PORT_TF_MIRRORED, 0, SIZE_MAX));
    add_task(job, plan, cluster, "worker", own_index(job));
    return true;
}

bool launch_tf_ps(const struct launch_job *job, struct launch_plan *plan, struct error *err)
{
    if (job->config->distribution_hosts->items.len == 1) {
        return true;
    }
    if (!launch_need_python(job, err)) {
        return false;
    }
    size_t index = own_index(job);
    strv_extend(&plan->command,
                (char *[]){(char *)job->python, "-c", (char *)server_program, NULL});
    strv_addf(&plan->command, "%zu", index);
    strv_addf(&plan->command, "%d", ports_get(job->base_port, PORT_RENDEZVOUS, 0));
    strv_addf(&plan->command, "%lld", (long long)(job->start_timeout_ms + 999) / 1000);
    json_t *cluster = json_pack("{so so so}", "master", addresses(job, PORT_TF_WORKER, 0, 1), "ps",
                                addresses(job, PORT_TF_SERVER, 0, SIZE_MAX), "worker",
                                addresses(job, PORT_TF_WORKER, 1, SIZE_MAX));
    add_task(job, plan, cluster, index ? "worker" : "master", index ? index - 1 : 0);
    plan->serves_others = true;
    return true;
}
