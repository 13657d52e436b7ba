//! Random projects, which combine the ways in which Compose lets one thing be written.

use fastrand::Rng;

/// Values for a line of an env file.
const ENV_VALUES: &[&str] = &[
    "plain",
    "two words",
    "",
    "  padded  ",
    "a#b",
    "a # comment",
    "'single $A'",
    "\"double $A\"",
    "\"a\\nb\\t\\\"c\\\"\"",
    "'it\\'s'",
    "\"two\nlines\"",
    "'a' # comment",
    "${A}",
    "${UNSET:-fallback}",
    "$FROM_CALLER",
    "$$A",
    "\"\\$A\"",
    "a=b",
    "a\\nb",
    "ünï ☃",
    "${EMPTY:-d}${EMPTY-e}",
    "\"a # b\"",
    "pa$",
    "x\"y",
    "\"a\\\\b\"",
    "'a\\\\b'",
    "#x",
];

/// Values in YAML.
const VALUES: &[&str] = &[
    "plain",
    "''",
    "true",
    "False",
    "yes",
    "off",
    "1",
    "1.10",
    "010",
    "0x1F",
    "1e3",
    "1_000",
    "'007'",
    "12:30",
    "~",
    "\"a\\tb\"",
    "$A",
    "'${A}x'",
    "'$${A}'",
    "'${UNSET:-d}'",
    "'${UNSET-${B:-inner}}'",
    "'${EMPTY:-d}'",
    "'${EMPTY-d}'",
    "'${A:+set}'",
    "'${UNSET+set}'",
    "'${FROM_CALLER:?}'",
    "'$$$$'",
    "'a $ b'",
    "'${UNSET:-{x}}'",
    "$UNSET",
    "'${COMPOSE_PROJECT_NAME}'",
    "'%h \"q\" \\'",
    "-5",
    ".5",
    "'$1'",
];

/// Each key, with the ways to write it. `@` stands for one of [`VALUES`].
const KEYS: &[(&str, &[&str])] = &[
    (
        "environment",
        &[
            "{A: @, B: @}",
            "{C: @, FROM_CALLER: , UNSET: }",
            "[A=1, 'D=${B}', B, 'E=a=b']",
            "['A=']",
            "*shared",
            "{<<: *shared, A: @}",
        ],
    ),
    (
        "env_file",
        &[
            "one.env",
            "[one.env, sub/two.env]",
            "[{path: absent.env, required: false}]",
            "[{path: raw.env, format: raw}]",
            "[sub/two.env]",
        ],
    ),
    ("labels", &["{a.b: @}", "[a.b=1, c]", "{c: @, d: }"]),
    (
        "command",
        &[
            "run --fast",
            "[a, 'b c', '$A']",
            "sh -c 'echo \"a b\" $$HOME'",
            "a\\ b \"c\\\"d\" ''",
            "[]",
            "''",
            "~",
            "a && b",
            "a \"x\\ny\" \\t",
            "echo $$(date +%s) `a b`",
            "[\n    a,\n    ]",
            "'a\n    b'",
            "a '${B}' c",
        ],
    ),
    (
        "entrypoint",
        &["/start.sh", "[sh, -c]", "sh -ec", "''", "[]"],
    ),
    (
        "ports",
        &[
            "[80]",
            "['8080:80', '53:53/udp']",
            "['127.0.0.1:81:80']",
            "['[::1]:82:80']",
            "['9000-9002:9000-9002']",
            "[{target: 80, published: 8080}]",
            "['127.0.0.1::80']",
            "['${PORT:-83}:80/tcp']",
            "[22:22]",
            "[{target: 80, published: '84', protocol: udp, host_ip: 127.0.0.1}]",
        ],
    ),
    (
        "volumes",
        &[
            "[data:/data]",
            "[./conf:/conf:ro, /anonymous]",
            "['../up:/data:rw,z']",
            "['~/own:/own']",
            "[{type: bind, source: sub, target: /sub/}]",
            "[{type: volume, source: named, target: /data, read_only: true}]",
            "[{type: tmpfs, target: /t}]",
            "['data:/other:nocopy', outer:/outer]",
            "['${PWD}/a b:/conf']",
            "['.:/src:cached']",
            "['/a:/a:ro,rw', /b:/b:roz]",
            "[/var/run/docker.sock:/var/run/docker.sock]",
        ],
    ),
    (
        "networks",
        &[
            "[back]",
            "[default, back]",
            "{back: {aliases: [other]}}",
            "{back: , front: {aliases: [www, '${PORT:-w}']}}",
        ],
    ),
    (
        "healthcheck",
        &[
            "{test: curl -f $$HOST, interval: 1m30s}",
            "{test: [CMD, a, b], retries: 3}",
            "{test: [CMD-SHELL, a || b], timeout: 1.5s}",
            "{disable: true}",
            "{test: [NONE]}",
            "{test: [CMD, a], start_period: 500ms, retries: '${N:-2}'}",
        ],
    ),
    (
        "restart",
        &[
            "always",
            "no",
            "'no'",
            "unless-stopped",
            "on-failure",
            "on-failure:3",
            "'${RESTART:-always}'",
        ],
    ),
    (
        "image",
        &[
            "redis",
            "redis:7",
            "team/app:${TAG:-1}",
            "registry.example:5000/app",
            "localhost/app",
        ],
    ),
    ("user", &["'1000'", "'${UID:-1}:2'", "app"]),
    ("mem_limit", &["1g", "512M", "64mb", "100000000", "1.5G"]),
    ("cpus", &["0.5", "'1.5'", "2"]),
    (
        "read_only",
        &["true", "false", "'true'", "'${RO:-false}'", "yes"],
    ),
    ("cap_add", &["[NET_ADMIN]", "[NET_ADMIN, SYS_TIME]"]),
    ("dns", &["192.0.2.1", "[192.0.2.1, 192.0.2.2]"]),
    ("tmpfs", &["/run", "[/run, '/tmp:size=1m']"]),
    (
        "extra_hosts",
        &[
            "['a:192.0.2.1']",
            "{a: 192.0.2.2, b: host-gateway}",
            "['c=::1']",
        ],
    ),
    (
        "ulimits",
        &["{nofile: 100}", "{nofile: {soft: 1, hard: 2}, nproc: 3}"],
    ),
    (
        "sysctls",
        &[
            "{net.core.somaxconn: 1}",
            "[net.core.somaxconn=2, net.ipv4.ip_forward=1]",
        ],
    ),
    ("stop_grace_period", &["1m", "30s", "1h2m3s"]),
    (
        "logging",
        &[
            "{driver: json-file, options: {max-size: 1m}}",
            "{options: {max-size: 2m}}",
            "{driver: journald}",
        ],
    ),
    (
        "secrets",
        &["[token]", "[{source: token, target: renamed}]", "[given]"],
    ),
    (
        "configs",
        &["[page]", "[{source: page, target: /etc/page}]"],
    ),
    ("profiles", &["[debug]", "[tools, debug]"]),
    (
        "deploy",
        &["{replicas: 2}", "{restart_policy: {condition: on-failure}}"],
    ),
];

/// Each makes a project that both programs must refuse.
const MISTAKES: &[&str] = &[
    "hostname: ${UNSET:?}",
    "hostname: ${EMPTY:?why}",
    "hostname: '${'",
    "imge: a",
    "label_file: absent.env",
    "depends_on: [nobody]",
    "init: maybe",
    "volumes_from: [nobody]",
    "shm_size: much",
];

const RAW: &str = "# A comment\nA=\"$B\" # no comment\n  R=\nFROM_CALLER\n";

const DECLARATIONS: &str = "
networks: {back: {internal: true}, front: {name: 'front-${PORT:-net}', labels: [a=b]}}
volumes: {data: , named: {name: fixed}, outer: {external: true}}
secrets: {token: {file: one.env}, given: {environment: FROM_CALLER}}
configs: {page: {content: 'a $A'}}
";

fn pick(rng: &mut Rng, choices: &[&'static str]) -> &'static str {
    choices[rng.usize(..choices.len())]
}

fn env_file(rng: &mut Rng) -> String {
    let mut text = "# A comment\n\n".to_owned();
    for name in ["A", "B", "C", "FROM_CALLER"] {
        let start =
            pick(rng, &["@=", "@=", "export @=", "  @ = ", "@: ", "# @="]).replace('@', name);
        let value = pick(rng, ENV_VALUES);
        text += &format!(
            "{start}{}\n",
            if start.starts_with('#') { "" } else { value }
        );
    }
    // docker-compose keeps the CR within a value of several lines, where we read the file as a clean one.
    if rng.u8(..5) == 0 && !text.contains("two\n") {
        text.replace('\n', "\r\n")
    } else {
        text
    }
}

/// Services with these names. With `is_override`, a key may replace or delete the earlier one.
fn services(rng: &mut Rng, names: &[&str], is_override: bool, more: &[&str]) -> String {
    let mut text = "x-shared: &shared {A: shared, S: 1}\nservices:\n".to_owned();
    for (index, name) in names.iter().enumerate() {
        text += &format!("  {name}:\n    working_dir: /{name}\n");
        for (key, forms) in KEYS {
            // A service of another profile can make one a job or give it an alias, which `config` does not tell.
            let is_needed = *key == "image" && !is_override;
            if !is_needed && (rng.u8(..4) > 0 || (*key == "profiles" && *name != "part")) {
                continue;
            }
            let mut value = pick(rng, forms).to_owned();
            while value.contains('@') {
                value = value.replacen('@', pick(rng, VALUES), 1);
            }
            let tag = if is_override && *key != "image" && value.starts_with(['[', '{']) {
                pick(rng, &["", "", "!override ", "!reset "])
            } else {
                ""
            };
            text += &format!("    {key}: {tag}{value}\n");
        }
        if let Some(line) = more.get(index) {
            text += &format!("    {line}\n");
        }
    }
    text
}

/// The files of the project for this seed, each with its path.
pub fn project(seed: u64) -> Vec<(String, String)> {
    let rng = &mut Rng::with_seed(seed);
    let mut dotenv = env_file(rng);
    dotenv += pick(
        rng,
        &[
            "",
            "",
            "COMPOSE_PROFILES=debug\n",
            "COMPOSE_PROJECT_NAME=from-env\n",
            "PORT=85\nTAG=2\n",
        ],
    );
    let first = if rng.u8(..10) == 0 {
        pick(rng, MISTAKES)
    } else {
        pick(rng, &["", "extends: {file: sub/base.yaml, service: base}"])
    };
    let second = pick(
        rng,
        &[
            "",
            "extends: db",
            "depends_on: [db]",
            "depends_on: {db: {condition: service_completed_successfully}}",
            "links: ['db:database']",
        ],
    );
    let mut main = services(rng, &["db", "web"], false, &[first, second]) + DECLARATIONS;
    main += pick(
        rng,
        &[
            "",
            "name: given\n",
            "name: 'given-${TAG:-0}'\n",
            "version: '3.8'\n",
            "include: [sub/part.yaml]\n",
        ],
    );

    let stem = pick(rng, &["compose", "docker-compose"]);
    let mut files = vec![
        (format!("{stem}.{}", pick(rng, &["yaml", "yml"])), main),
        (".env".to_owned(), dotenv),
        ("one.env".to_owned(), env_file(rng)),
        ("raw.env".to_owned(), RAW.to_owned()),
        ("sub/raw.env".to_owned(), RAW.to_owned()),
        ("sub/one.env".to_owned(), env_file(rng)),
        ("sub/two.env".to_owned(), env_file(rng)),
        ("sub/sub/two.env".to_owned(), env_file(rng)),
        ("sub/.env".to_owned(), env_file(rng)),
        (
            "sub/base.yaml".to_owned(),
            services(rng, &["base"], false, &[]),
        ),
        (
            "sub/part.yaml".to_owned(),
            services(rng, &["part"], false, &[]),
        ),
    ];
    if rng.u8(..8) == 0 {
        files[1].1 += "COMPOSE_FILE=sub/moved.yaml\n";
        files.push((
            "sub/moved.yaml".to_owned(),
            services(rng, &["db"], false, &[]) + DECLARATIONS,
        ));
    }
    if rng.bool() {
        files.push((
            format!("{stem}.override.yml"),
            services(rng, &["db", "web"], true, &[]),
        ));
    }
    files
}
