//! The manual, the copies and the layers stay true to the code.

mod support;

use std::path::{Path, PathBuf};

use support::{Files, project, run};

fn files(pattern: &str) -> Vec<(PathBuf, String)> {
    let paths = glob::glob(&format!("{}/{pattern}", project().display()))
        .unwrap()
        .map(Result::unwrap);
    let found: Vec<_> = paths
        .map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
        .collect();
    assert!(!found.is_empty(), "nothing matches {pattern}");
    found
}

fn manual() -> Vec<(PathBuf, String)> {
    [files("README.md"), files("docs/*.md"), files("*/README.md")].concat()
}

/// The text of each fenced block in this language.
fn blocks(language: &str) -> Vec<String> {
    let of_page = |(_, page): (PathBuf, String)| {
        let fenced = page.split("```").skip(1).step_by(2);
        fenced
            .filter_map(|block| {
                block
                    .strip_prefix(&format!("{language}\n"))
                    .map(str::to_owned)
            })
            .collect::<Vec<_>>()
    };
    manual().into_iter().flat_map(of_page).collect()
}

#[test]
fn the_references_are_what_make_docs_writes() {
    let fresh = Files::new(&[]);
    assert_eq!(
        run(&["generate", "docs", fresh.path().to_str().unwrap()]).code,
        0
    );
    for page in ["keys.md", "flags.md"] {
        assert!(
            std::fs::read_to_string(fresh.path().join(page)).unwrap()
                == files(&format!("docs/{page}"))[0].1,
            "run `make docs`"
        );
    }
}

#[test]
fn the_manuals_commands_are_accepted() {
    let commands: Vec<String> = blocks("sh")
        .concat()
        .lines()
        .filter_map(|line| {
            Some(
                line.trim_start_matches("sudo ")
                    .strip_prefix("container-manage ")?
                    .to_owned(),
            )
        })
        .collect();
    assert!(commands.len() > 5);
    for command in commands {
        // With a socket that does not exist, one that needs a node gets as far as looking for it.
        let words: Vec<&str> = command
            .split(" #")
            .next()
            .unwrap()
            .split_whitespace()
            .collect();
        let needs_lock = words[0] == "apply" && !words.contains(&"--check");
        let output = run(&[
            &words[..],
            &["--podman-socket", "/no/such/socket"][..],
            if needs_lock { &["--check"] } else { &[] },
        ]
        .concat());
        assert_ne!(output.code, 2, "{command}: {}", output.stderr);
    }
}

#[test]
fn the_manuals_definitions_are_valid_and_its_graph_is_real() {
    let definitions: Vec<String> = blocks("yaml")
        .into_iter()
        .filter(|block| block.starts_with("# "))
        .collect();
    assert!(!definitions.is_empty());
    for definition in definitions {
        assert_eq!(
            Files::new(&[("a.yml", &definition)])
                .run("validate", &["--strict"])
                .code,
            0,
            "{definition}"
        );
    }
    let graph = run(&["graph", "config-examples"]).stdout;
    assert!(blocks("console").contains(&format!(
        "$ container-manage graph config-examples\n{graph}"
    )));
    assert_eq!(run(&["validate", "config-examples", "--strict"]).code, 0);
}

#[test]
fn the_manuals_links_lead_somewhere() {
    for (path, page) in manual() {
        for target in page
            .split("](")
            .skip(1)
            .map(|rest| rest.split([')', '#']).next().unwrap())
        {
            assert!(
                path.parent().unwrap().join(target).exists(),
                "{}: {target}",
                path.display()
            );
        }
    }
}

/// A role must work when it is copied alone, so it cannot link to the collection's module.
#[test]
fn the_roles_carry_the_module_and_the_collection_our_version() {
    let module = &files("ansible/plugins/modules/*.sh")[0].1;
    assert_eq!(
        files("ansible/roles/*/library/*")
            .iter()
            .filter(|(_, copy)| copy == module)
            .count(),
        2
    );
    assert!(files("ansible/galaxy.yml")[0].1.contains(concat!(
        "version: ",
        env!("CARGO_PKG_VERSION"),
        "\n"
    )));
}

#[test]
fn imports_point_one_way() {
    let layers = ["frontend", "input", "spec", "compat", "syntax"];
    let is_test = |path: &Path| path.ends_with("tests.rs");
    for (depth, layer) in layers.iter().enumerate() {
        for (path, source) in files(&format!("src/{layer}/**/*.rs"))
            .into_iter()
            .filter(|(path, _)| !is_test(path))
        {
            let above = layers[..depth]
                .iter()
                .find(|above| source.contains(&format!("crate::{above}")));
            assert_eq!(above, None, "{}", path.display());
            assert!(
                !source.contains("process::Command"),
                "{} runs a subprocess",
                path.display()
            );
        }
    }
    for (path, source) in files("src/plan/*.rs") {
        assert!(
            !["async ", "std::fs", "now()"]
                .iter()
                .any(|io| source.contains(io)),
            "{} is not pure",
            path.display()
        );
    }
}
