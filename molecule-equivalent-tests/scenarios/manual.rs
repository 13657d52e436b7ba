//! The manual's examples, run as a reader would: each page on a fresh node, from its first block to its last.
//!
//! An `sh` block must succeed. A `console` block's commands must print the lines below them, in which a time and
//! `…` stand for anything. Any other block with a first line of `# PATH` is a file.

use super::pulls::REGISTRIES;
use crate::harness::load::install_stand_ins;
use crate::harness::node::PROJECT;
use crate::harness::pool::ALICE;
use crate::harness::*;

/// Has the node's own registry serve the stand-ins under their public names.
const AS_DOCKER_HUB: &str = r#"
printf '[[registry]]\nprefix = "docker.io"\nlocation = "localhost:5000"\ninsecure = true\n' >>/etc/containers/registries.conf.d/test.conf
for image in mariadb:11 adminer:5 nginx:stable; do podman push -q $image localhost:5000/library/$image; done
"#;

/// Makes a scenario of each page, and a list of the pages.
macro_rules! pages {
    ($($function:ident: $path:literal $($terms:ident($suite:ident))*,)*) => {
        pub const SCENARIOS: &[Scenario] = &[
            scenario!(every_page_with_an_example_is_run).only_on(Trixie),
            $(scenario!($function)$(.$terms($suite))*),*
        ];
        const PAGES: &[&str] = &[$($path),*];
        $(fn $function(node: &Node) { follow(node, $path); })*
    };
}

pages! {
    the_readme: "README.md",
    install: "docs/install.md",
    first_application: "docs/first-application.md",
    compose: "docs/compose.md",
    quadlet_files: "docs/quadlet.md" only_on(Trixie),
    update_safely: "docs/update-safely.md",
    go_back: "docs/go-back.md",
    protect_data: "docs/protect-data.md",
    no_downtime: "docs/no-downtime.md",
    secrets_and_config: "docs/secrets-and-config.md",
    scheduled_jobs: "docs/scheduled-jobs.md",
    daemon: "docs/daemon.md",
    ansible: "docs/ansible.md",
    rootless: "docs/rootless.md",
    troubleshooting: "docs/troubleshooting.md",
}

fn every_page_with_an_example_is_run(_: &Node) {
    for path in glob::glob(&format!("{PROJECT}/docs/*.md"))
        .unwrap()
        .flatten()
    {
        let text = std::fs::read_to_string(&path).unwrap();
        let has_example = blocks(&text).any(|(language, _)| language != "text");
        assert_eq!(
            has_example,
            PAGES.iter().any(|it| path.ends_with(it)),
            "{}",
            path.display()
        );
    }
}

/// What a page's reader has done before.
fn given(page: &str) -> &'static str {
    match page.trim_start_matches("docs/").trim_end_matches(".md") {
        "secrets-and-config" | "scheduled-jobs" => "cp -r config-examples/stack .",
        "update-safely" | "daemon" => "cp -r config-examples/stack .; container-manage apply stack",
        "go-back" => {
            "cp -r config-examples/stack .; container-manage apply stack; container-manage apply stack --override app.environment.DEBUG=1"
        }
        "install" | "troubleshooting" => "container-manage apply config-examples/compose",
        _ => "",
    }
}

/// The language and the text of each fenced block.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .map(|it| it.split_once('\n').unwrap())
}

fn follow(root: &Node, page: &str) {
    root.never_reuse();
    // What installing a package and the collection would do.
    root.sh("cp /project/systemd/container-manage.service $UNITS
             mkdir -p ~/.ansible/collections/ansible_collections/container_manage
             ln -s /project/ansible ~/.ansible/collections/ansible_collections/container_manage/podman");
    if page.contains("quadlet") {
        root.enable_quadlet();
    }
    root.sh("chmod 1777 /lab");
    let user = page.contains("rootless").then(|| root.add_user(ALICE));
    let node = user.as_ref().unwrap_or(root);
    install_stand_ins(node);
    node.sh("cp -r /project/config-examples .");

    let text = std::fs::read_to_string(format!("{PROJECT}/{page}")).unwrap();
    if text.contains("container-manage pull") {
        root.sh(REGISTRIES);
        root.sh(AS_DOCKER_HUB);
    }
    node.sh(given(page));
    for (language, block) in blocks(&text) {
        match language {
            // The Makefile's targets run on the host, and have made this node.
            "sh" if block.lines().all(|line| line.starts_with("make ")) => {}
            "sh" => drop(node.sh(&format!(
                "set -o pipefail; {{ {block} }} </dev/null 2>&1 | cat"
            ))),
            "console" => format!("\n{block}")
                .split("\n$ ")
                .skip(1)
                .for_each(|it| converse(node, it)),
            "text" => {}
            _ => {
                let (heading, content) = block.split_once('\n').unwrap();
                node.write(
                    heading.strip_prefix("# ").expect("a file has its path"),
                    content,
                );
            }
        }
    }
}

/// Runs the command on the first line, and looks for the other lines in its output, in their order.
fn converse(node: &Node, exchange: &str) {
    let mut lines = exchange.lines();
    let output = node
        .attempt(&format!("{} 2>&1", lines.next().unwrap()))
        .stdout;
    let mut printed = output.lines();
    for expected in lines {
        let pattern = regex_lite::escape(expected).replace('…', ".*");
        let pattern = regex_lite::Regex::new(r"[0-9]+\\\.[0-9]+ s")
            .unwrap()
            .replace_all(&pattern, "[0-9.]+ s");
        let pattern = regex_lite::Regex::new(&format!("^{pattern}$")).unwrap();
        assert!(
            printed.any(|it| pattern.is_match(it)),
            "`{expected}` is not in:\n{output}"
        );
    }
}
