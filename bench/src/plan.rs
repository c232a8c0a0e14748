//! What is compared with what.

pub struct Comparison {
    pub title: &'static str,
    /// The least number of each contender's runs. If it is above 1, there are more while a ratio is unsure.
    pub rounds: usize,
    /// What each run reports. The first gets a spread, and a ratio to the first contender's.
    pub figures: &'static [&'static str],
    /// A name, and `<program> <count> [key=value ...]`.
    pub contenders: &'static [(&'static str, &'static str)],
}

const RATE: &[&str] = &["msg_s", "client_us", "server_us", "rss_mb"];
const USUAL: (&str, &str) = ("200,000 new entries", "ours 200000 rt=multi");

pub const PLAN: &[Comparison] = &[
    Comparison {
        title: "Flat entries",
        rounds: 9,
        figures: RATE,
        contenders: &[
            ("tuned loop", "tuned 200000 count=256 depth=2"),
            ("tuned loop, all threads", "tuned 200000 count=256 depth=2 rt=multi"),
            ("bare socket (the limit)", "floor 200000"),
            ("stream-runtime", "ours 200000 rt=multi"),
            ("stream-runtime, one thread", "ours 200000"),
            ("stream-runtime, batch = 256", "ours 200000 rt=multi handler=batch"),
            ("ruststream-fred, best", "ruststream 200000 pipeline=1 batch=256 consumers=4"),
            ("ruststream-fred, defaults", "ruststream 20000"),
            ("sea-streamer, best", "sea 200000 commit=manual count=5000"),
            ("sea-streamer, rolling commits", "sea 200000 commit=rolling"),
            ("chasquimq, best", "chasqui 200000 events=0 count=256"),
            ("chasquimq, defaults", "chasqui 50000"),
            ("bullmq-official, best", "bullmq 20000 concurrency=500"),
            ("bullmq-official, defaults", "bullmq 5000 concurrency=1"),
            ("naive loop", "naive 20000"),
        ],
    },
    Comparison {
        title: "Against the bare socket",
        rounds: 15,
        figures: RATE,
        contenders: &[("bare socket", "floor 200000"), USUAL],
    },
    Comparison {
        title: "JSON payloads of 1 KiB",
        rounds: 13,
        figures: RATE,
        contenders: &[
            ("tuned loop", "tuned 200000 count=256 depth=2 format=json"),
            ("stream-runtime", "ours 200000 rt=multi format=json"),
            ("stream-runtime, one thread", "ours 200000 format=json"),
        ],
    },
    Comparison {
        title: "Latency at 1,000 entries a second",
        rounds: 5,
        figures: &["p50_us", "p99_us"],
        contenders: &[
            ("tuned loop", "tuned 3000 count=256 depth=2 latency=1"),
            ("tuned loop, all threads", "tuned 3000 count=256 depth=2 latency=1 rt=multi"),
            ("stream-runtime", "ours 3000 rt=multi latency=1"),
        ],
    },
    Comparison {
        title: "Handlers that wait 10 ms, concurrency 256",
        rounds: 3,
        figures: &["msg_s", "ideal_msg_s"],
        contenders: &[("stream-runtime", "ours 100000 rt=multi handler=waits")],
    },
    Comparison {
        title: "A round trip of 2 ms",
        rounds: 5,
        figures: RATE,
        contenders: &[
            ("tuned loop", "tuned 200000 count=256 depth=2 via=NEAR"),
            ("stream-runtime", "ours 200000 rt=multi via=NEAR"),
        ],
    },
    Comparison {
        title: "A long backlog",
        rounds: 3,
        figures: &["msg_s", "rss_mb", "longest_command_ms"],
        contenders: &[
            USUAL,
            ("2,000,000 new entries", "ours 2000000 rt=multi"),
            ("200,000 behind 1,000,000 waiting retries", "ours 200000 rt=multi waiting=1000000 handler=sweeping"),
        ],
    },
    Comparison {
        title: "Recovery",
        rounds: 5,
        figures: &["from_first_msg_s", "rss_mb", "longest_command_ms"],
        contenders: &[
            USUAL,
            ("25,000 abandoned", "ours 25000 rt=multi state=abandoned handler=impatient"),
            ("100,000 abandoned", "ours 100000 rt=multi state=abandoned handler=impatient"),
            ("25,000 due retries", "ours 25000 rt=multi state=due"),
            ("100,000 due retries", "ours 100000 rt=multi state=due"),
        ],
    },
    Comparison {
        title: "Other ways to consume a stream",
        rounds: 5,
        figures: RATE,
        contenders: &[
            ("group", "ours 200000 rt=multi"),
            ("noack", "ours 200000 rt=multi handler=noack"),
            ("cursor", "ours 200000 rt=multi handler=cursor"),
            ("group with dedupe", "ours 200000 rt=multi handler=dedupe"),
            ("cursor with dedupe", "ours 200000 rt=multi handler=cursor_dedupe"),
        ],
    },
    Comparison {
        title: "Options and their floors",
        rounds: 9,
        figures: &["from_first_msg_s"],
        contenders: &[
            USUAL,
            ("order_by, a key for each entry", "ours 200000 rt=multi handler=ordered"),
            ("dedupe", "ours 200000 rt=multi handler=dedupe"),
            ("its commands alone", "commands 200000 work=dedupe"),
            ("due retries", "ours 100000 rt=multi state=due"),
            ("their commands alone", "commands 100000 work=due state=due"),
            ("abandoned entries", "ours 100000 rt=multi state=abandoned handler=impatient"),
            ("their commands alone", "commands 100000 work=abandoned state=abandoned"),
            ("the commands of one Output for each entry", "commands 200000 work=output"),
        ],
    },
    Comparison {
        title: "Ten times the usual size: consuming",
        rounds: 1,
        figures: &["msg_s", "rss_mb"],
        contenders: &[
            ("2,000,000 new entries", "ours 2000000 rt=multi"),
            ("order_by", "ours 2000000 rt=multi handler=ordered"),
            ("dedupe", "ours 2000000 rt=multi handler=dedupe"),
            ("1,000,000 due retries", "ours 1000000 rt=multi state=due"),
            ("1,000,000 abandoned", "ours 1000000 rt=multi state=abandoned handler=impatient"),
            ("10,000 keys that have room", "ours 2000000 rt=multi handler=keys"),
            ("Output", "outputs 2000000 rt=multi by=output"),
        ],
    },
    Comparison {
        title: "Ten times the usual size: producing",
        rounds: 1,
        figures: &["msg_s"],
        contenders: &[
            ("Publisher", "publish 2000000 rt=multi"),
            ("Publisher::dedupe", "publish 2000000 rt=multi dedupe=1"),
        ],
    },
    Comparison {
        title: "Middleware",
        rounds: 15,
        figures: RATE,
        contenders: &[
            ("none", "ours 200000 rt=multi"),
            ("three that pass the call on", "ours 200000 rt=multi handler=middleware"),
        ],
    },
    Comparison {
        title: "Outputs, one for each entry",
        rounds: 7,
        figures: &["msg_s", "rss_mb"],
        contenders: &[
            ("no output", "outputs 200000 rt=multi"),
            ("Output", "outputs 200000 rt=multi by=output"),
            ("Publisher", "outputs 100000 rt=multi by=publisher"),
        ],
    },
    Comparison {
        title: "Outputs to another node of a Cluster",
        rounds: 5,
        figures: &["msg_s", "rss_mb"],
        contenders: &[
            ("no output", "outputs 200000 rt=multi nodes=3"),
            ("Output", "outputs 200000 rt=multi nodes=3 by=output"),
        ],
    },
    Comparison {
        title: "Outputs that are all staged before any is forwarded",
        rounds: 1,
        figures: &["rss_mb"],
        contenders: &[
            ("100,000", "outputs 100000 rt=multi by=output refused=1"),
            ("1,000,000", "outputs 1000000 rt=multi by=output refused=1"),
        ],
    },
    Comparison {
        title: "Scheduled messages that wait",
        rounds: 1,
        figures: &["commands_s", "rss_mb"],
        contenders: &[
            ("none", "scheduled 0 rt=multi name=waiting"),
            ("1,000,000", "scheduled 1000000 rt=multi name=waiting"),
        ],
    },
    Comparison {
        title: "Scheduled messages that fall due together",
        rounds: 5,
        figures: &["msg_s", "longest_command_ms"],
        contenders: &[USUAL, ("100,000 scheduled", "scheduled 100000 rt=multi name=together")],
    },
    Comparison {
        title: "Scheduled messages: lateness",
        rounds: 1,
        figures: &["p99_us", "p50_us"],
        contenders: &[
            ("due at once", "scheduled 500 rt=multi name=lateness"),
            ("known a second ahead", "scheduled 500 rt=multi name=lateness ahead_ms=1000"),
        ],
    },
    Comparison {
        title: "A channel",
        rounds: 5,
        figures: &["msg_s", "client_us", "rss_mb"],
        contenders: &[
            ("redis crate subscriber", "subscriber 200000 rt=multi"),
            ("channel handler", "channel 200000 rt=multi"),
        ],
    },
    Comparison {
        title: "Partitions and order, over 10,000 keys",
        rounds: 5,
        figures: &["msg_s", "server_us", "rss_mb"],
        contenders: &[
            ("one stream", "partitions 200000 rt=multi"),
            ("8 partitions", "partitions 200000 rt=multi partitions=8"),
            ("order_by", "partitions 200000 rt=multi ordered=1"),
            ("8 partitions and order_by", "partitions 200000 rt=multi partitions=8 ordered=1"),
        ],
    },
    Comparison {
        title: "24 partitions on a Cluster",
        rounds: 3,
        figures: &["server_us", "adding_us", "least_share", "most_share"],
        contenders: &[
            ("1 node", "partitions 200000 rt=multi partitions=24 nodes=1"),
            ("3 nodes", "partitions 200000 rt=multi partitions=24 nodes=3"),
        ],
    },
    Comparison {
        title: "The inbox on PostgreSQL",
        rounds: 5,
        figures: &["msg_s"],
        contenders: &[
            ("by hand", "inbox 8000 rt=multi database=POSTGRES by_hand=1"),
            ("inbox", "inbox 8000 rt=multi database=POSTGRES"),
        ],
    },
    Comparison {
        title: "The outbox relay on PostgreSQL",
        rounds: 3,
        figures: &["msg_s", "rss_mb"],
        contenders: &[
            ("one by one", "relay 2000 rt=multi database=POSTGRES by_hand=1"),
            ("relay, 100,000 rows", "relay 100000 rt=multi database=POSTGRES"),
            ("relay, 1,000,000 rows", "relay 1000000 rt=multi database=POSTGRES"),
        ],
    },
    Comparison {
        title: "Dashboard pages",
        rounds: 1,
        figures: &["dead_page_ms", "group_page_ms", "search_ms"],
        contenders: &[
            ("1,000 dead and as many waiting", "pages 1000"),
            ("1,000,000 dead and as many waiting", "pages 1000000"),
        ],
    },
    Comparison {
        title: "Finding and erasing",
        rounds: 1,
        figures: &["find_secs", "erase_secs", "longest_command_ms"],
        contenders: &[("100,000 entries", "search 100000"), ("1,000,000 entries", "search 1000000")],
    },
    Comparison {
        title: "Publishing, pipelined",
        rounds: 7,
        figures: &["msg_s"],
        contenders: &[
            ("redis crate pipeline", "pipeline 200000 rt=multi"),
            ("Publisher", "publish 200000 rt=multi"),
            ("Publisher::dedupe", "publish 200000 rt=multi dedupe=1"),
            ("its commands alone", "commands 200000 work=publish_once"),
        ],
    },
    Comparison {
        title: "One replica: publish_all",
        rounds: 5,
        figures: &["msg_s"],
        contenders: &[
            ("Not confirmed", "replicated 200000 rt=multi of=all replicas=0"),
            ("Confirmed", "replicated 200000 rt=multi of=all"),
        ],
    },
    Comparison {
        title: "One replica: 64 tasks that each publish",
        rounds: 5,
        figures: &["msg_s"],
        contenders: &[
            ("Not confirmed", "replicated 128000 rt=multi of=tasks replicas=0"),
            ("Confirmed", "replicated 128000 rt=multi of=tasks"),
        ],
    },
    Comparison {
        title: "One replica: the relay",
        rounds: 5,
        figures: &["msg_s"],
        contenders: &[
            ("Not confirmed", "replicated 100000 rt=multi of=relay replicas=0 database=POSTGRES"),
            ("Confirmed", "replicated 100000 rt=multi of=relay database=POSTGRES"),
        ],
    },
    Comparison {
        title: "Limits for each key",
        rounds: 5,
        figures: &["msg_s", "client_us", "server_us", "rss_mb"],
        contenders: &[
            ("A plain group", "ours 200000 rt=multi"),
            ("10,000 keys that have room", "ours 200000 rt=multi handler=keys"),
            ("Each key's entries come together", "ours 200000 rt=multi handler=crowded_keys"),
            ("The same, ten times as many", "ours 2000000 rt=multi handler=crowded_keys"),
        ],
    },
    Comparison {
        title: "1,000,000 keys that wait",
        rounds: 1,
        figures: &["rss_mb", "waiting", "records_left"],
        contenders: &[("debounce", "waiting_keys 1000000 rt=multi")],
    },
    Comparison {
        title: "Steps: workflows of three",
        rounds: 3,
        figures: &["msg_s"],
        contenders: &[
            ("stream-runtime", "steps 50000 rt=multi"),
            ("BullMQ", "bullmq_steps 20000 rt=multi"),
            ("Restate", "restate 20000"),
            ("stream-runtime, ten times as many", "steps 500000 rt=multi"),
        ],
    },
    Comparison {
        title: "Steps: a fan-out of 10,000",
        rounds: 5,
        figures: &["secs"],
        contenders: &[
            ("BullMQ", "bullmq_steps 10000 rt=multi of=fan_out"),
            ("stream-runtime", "steps 10000 rt=multi of=fan_out"),
            ("stream-runtime, ten times as many", "steps 100000 rt=multi of=fan_out"),
        ],
    },
    Comparison {
        title: "Steps: entries that sleep",
        rounds: 1,
        figures: &["commands_s", "rss_mb", "server_mb"],
        contenders: &[("10,000", "sleeping 10000 rt=multi"), ("1,000,000", "sleeping 1000000 rt=multi")],
    },
    Comparison {
        title: "100 idle handlers",
        rounds: 1,
        figures: &["cpu_percent", "commands_s_each"],
        contenders: &[("stream-runtime", "idle 100 rt=multi")],
    },
    Comparison {
        title: "Cliffs: ordered keys that fail once under a steady load",
        rounds: 1,
        figures: &["behind", "most_behind", "waiting"],
        contenders: &[
            ("100 keys at 20,000 a second", "cliff 17 rt=multi name=catch_up"),
            ("100 keys at 60,000 a second", "cliff 30 rt=multi name=catch_up rate=60000"),
            ("one key at 150 a second, 2 ms away", "cliff 17 rt=multi name=catch_up keys=1 rate=150 via=NEAR"),
            (
                "the same after a stop of 16 s",
                "cliff 25 rt=multi name=catch_up keys=1 rate=150 fail=0 stopped_for=16 via=NEAR",
            ),
        ],
    },
    Comparison {
        title: "Cliffs: one key's backlog of 100,000",
        rounds: 3,
        figures: &["msg_s", "rss_mb"],
        contenders: &[
            ("no failure", "cliff 100000 rt=multi name=one_key"),
            ("its head has failed", "cliff 100000 rt=multi name=one_key fail=1"),
        ],
    },
    Comparison {
        title: "Cliffs: a backlog of 400,000 over 100 keys",
        rounds: 3,
        figures: &["msg_s", "rss_mb"],
        contenders: &[
            ("no failure", "cliff 400000 rt=multi name=one_key keys=100"),
            ("each head has failed", "cliff 400000 rt=multi name=one_key keys=100 fail=1"),
        ],
    },
    Comparison {
        title: "Cliffs: an entry of 8 MB that fails once, at 1 MB a second",
        rounds: 1,
        figures: &["secs"],
        contenders: &[("with 100 small retries", "cliff 100 rt=multi name=slow_link via=THIN")],
    },
    Comparison {
        title: "Cliffs: sharing entries of 1 s",
        rounds: 1,
        figures: &["times_ideal"],
        contenders: &[
            ("1,500 after 50,000 instant ones, four workers", "cliff 1500 rt=multi name=slowdown"),
            ("a burst over 256 partitions, two workers", "cliff 256 rt=multi name=burst"),
        ],
    },
    Comparison {
        title: "Cliffs: what waiting costs Redis",
        rounds: 1,
        figures: &["commands_s", "cpu_percent"],
        contenders: &[
            ("10,000 copies behind a slow run", "cliff 10000 rt=multi name=copies"),
            ("ten idle workers on 256 ordered partitions", "cliff 10 rt=multi name=idle_order"),
        ],
    },
    Comparison {
        title: "Cliffs: a round trip of 100 ms",
        rounds: 1,
        figures: &["msg_s", "rss_mb"],
        contenders: &[
            ("group", "ours 400000 rt=multi via=FAR"),
            ("order_by", "ours 100000 rt=multi via=FAR handler=ordered"),
            ("dedupe", "ours 100000 rt=multi via=FAR handler=dedupe"),
        ],
    },
    Comparison {
        title: "Flow: a backlog behind a rate",
        rounds: 1,
        figures: &["percent_of_rate", "most_percent", "scripts_each"],
        contenders: &[
            ("200/s, one worker", "cliff 200 rt=multi name=rate"),
            ("200/s, eight workers, four killed", "cliff 200 rt=multi name=rate workers=8"),
            ("200/s over 100 ms", "cliff 200 rt=multi name=rate via=FAR"),
            ("50,000/s", "cliff 50000 rt=multi name=rate"),
        ],
    },
    Comparison {
        title: "Flow: 2,000 tenants behind one tenant's 200,000 entries",
        rounds: 3,
        figures: &["secs", "new_entry_secs", "rss_mb"],
        contenders: &[("fair_by", "cliff 200000 rt=multi name=flood")],
    },
    Comparison {
        title: "Flow: one tenant alone, runs of 10 ms",
        rounds: 1,
        figures: &["msg_s", "rss_mb", "records_left"],
        contenders: &[
            ("plain", "cliff 12000 rt=multi name=turns sleep=10"),
            ("fair_by", "cliff 12000 rt=multi name=turns sleep=10 fair=1"),
        ],
    },
    Comparison {
        title: "Flow: an instant handler",
        rounds: 5,
        figures: &["msg_s", "rss_mb", "records_left"],
        contenders: &[
            ("plain", "cliff 400000 rt=multi name=turns"),
            ("fair_by", "cliff 400000 rt=multi name=turns fair=1"),
        ],
    },
    Comparison {
        title: "Flow: 1,000,000 different keys, 160 runs of 10 ms at once",
        rounds: 1,
        figures: &["msg_s", "rss_mb", "records_left"],
        contenders: &[("fair_by", "cliff 1000000 rt=multi name=turns sleep=10 concurrency=160 keys=1000000 fair=1")],
    },
    Comparison {
        title: "Cliffs: 2,000 handlers",
        rounds: 1,
        figures: &["connections", "rss_mb"],
        contenders: &[("stream-runtime", "cliff 2000 rt=multi name=handlers")],
    },
    Comparison {
        title: "Cliffs: an ordered group takes over from dead consumers",
        rounds: 3,
        figures: &["secs"],
        contenders: &[("1,000", "cliff 1000 rt=multi name=takeover"), ("10,000", "cliff 10000 rt=multi name=takeover")],
    },
    Comparison {
        title: "Cliffs: a stop that cancels 100,000 runs",
        rounds: 1,
        figures: &["secs", "left"],
        contenders: &[("stream-runtime", "cliff 100000 rt=multi name=stop")],
    },
    Comparison {
        title: "Cliffs: retries of tiny entries between large ones",
        rounds: 3,
        figures: &["longest_command_ms"],
        contenders: &[("the longest script", "cliff 200 rt=multi name=neighbours")],
    },
    Comparison {
        title: "Cliffs: twenty entries of 30 MB soon after another",
        rounds: 3,
        figures: &["server_mb", "rss_mb"],
        contenders: &[("stream-runtime", "cliff 20 rt=multi name=large_reads")],
    },
];
