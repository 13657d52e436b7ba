//! The layout of `--help`: the commands by task, an example before each one's flags, and the everyday flags first.

use clap::{Command, CommandFactory};

use super::commands::Cli;

/// A command's name, and the arguments of each of its examples.
type Examples = (&'static str, &'static [&'static str]);

/// Each heading, with its commands.
const TASKS: [(&str, &[Examples]); 6] = [
    (
        "Deploy and update",
        &[
            (
                "apply",
                &[
                    "/srv/shop --check --diff",
                    "/srv/shop",
                    "/srv/shop --pull newer --atomic",
                ],
            ),
            ("pull", &["/srv/shop"]),
            (
                "rollback",
                &[
                    "--dir /srv/shop --check",
                    "--dir /srv/shop",
                    "app",
                    "--to 7",
                ],
            ),
            ("snapshots", &["", "--restore 3"]),
            ("generations", &["--dir /srv/shop", "7"]),
            ("prune", &["--check"]),
        ],
    ),
    (
        "See what is going on",
        &[
            ("status", &["", "/srv/shop"]),
            ("logs", &["app --since 10m --follow"]),
            ("health", &["db"]),
            ("history", &["app"]),
        ],
    ),
    (
        "Check the files",
        &[
            ("validate", &["/srv/shop --strict"]),
            ("show", &["/srv/shop db"]),
            ("graph", &["/srv/shop --format mermaid"]),
            ("export", &["/srv/shop /tmp/quadlets"]),
        ],
    ),
    (
        "Act on containers",
        &[
            ("start", &["app", "--dir /srv/shop"]),
            ("stop", &["app", "--dir /srv/shop --persist"]),
            ("restart", &["app"]),
            ("remove", &["--dir /srv/shop"]),
            ("reconnect", &["--all"]),
            ("exec", &["db sh"]),
            ("run", &["app sh"]),
        ],
    ),
    (
        "Keep the node converged",
        &[
            ("daemon", &["", "/srv/shop --mode heal"]),
            ("pause", &[""]),
            ("resume", &[""]),
        ],
    ),
    (
        "Set up",
        &[
            ("install-shutdown-units", &["--flavor edpm"]),
            ("schema", &[""]),
            ("completions", &["bash"]),
            ("module", &["arguments.json"]),
        ],
    ),
];

/// The flags that come before all others.
const EVERYDAY_FLAGS: &str = "check diff pull atomic take-over";

/// The flags that come last, since only the users of the old roles need them.
const ROLE_FLAGS: &str = "compat config-id config-hash edpm-release legacy-labels healthcheck-disabled keep-legacy-timers \
    valid-exit-code rerun rollback on-other-config-id on-timeout on-restart-never";

/// The command line, with that layout.
pub fn command() -> Command {
    let mut command = Cli::command();
    let heading = *command.get_styles().get_header();
    let literal = *command.get_styles().get_literal();
    let mut list = String::new();
    for (task, commands) in TASKS {
        list += &format!("{heading}{task}:{heading:#}\n");
        for (name, examples) in commands {
            command = command.mut_subcommand(name, |own| {
                let about = own.get_about().unwrap_or_default();
                list += &format!("  {literal}{name:<12}{literal:#}  {about}\n");
                let lines = examples.iter().map(|it| format!("  container-manage {name} {it}").trim_end().to_owned());
                let lines = Vec::from_iter(lines).join("\n");
                with_flags_in_order(own).help_template(format!("{{about}}\n\n{heading}Examples:{heading:#}\n{lines}\n\n{{usage-heading}} {{usage}}\n\n{{all-args}}{{after-help}}"))
            });
        }
        list.push('\n');
    }
    let command = command.after_help(
        "Exit status: 0 success, 1 the run failed, 2 bad usage or input and nothing changed.",
    );
    command.help_template(format!(
        "{{about}}\n\n{heading}Example:{heading:#}\n  container-manage apply /srv/shop --check\n\n{{usage-heading}} {{usage}}\n\n{list}{heading}Options:{heading:#}\n{{options}}{{after-help}}"
    ))
}

/// clap lists the flags that have no heading first, and each heading where its first flag is. `mut_arg` moves a flag
/// to the end.
fn with_flags_in_order(mut command: Command) -> Command {
    for (flags, heading) in [
        (EVERYDAY_FLAGS, None),
        (ROLE_FLAGS, Some("For the TripleO and edpm roles")),
    ] {
        for (place, flag) in flags.split_whitespace().enumerate() {
            let found = command
                .get_arguments()
                .find(|it| it.get_long() == Some(flag));
            if let Some(id) = found.map(|it| it.get_id().clone()) {
                command = command.mut_arg(id, |it| it.help_heading(heading).display_order(place));
            }
        }
    }
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_example_is_accepted() {
        for (name, examples) in TASKS.iter().flat_map(|(_, commands)| *commands) {
            for example in *examples {
                let words = ["container-manage", name]
                    .into_iter()
                    .chain(example.split_whitespace());
                assert!(
                    command().try_get_matches_from(words).is_ok(),
                    "{name} {example}"
                );
            }
        }
    }

    #[test]
    fn apply_has_its_example_and_the_everyday_flags_first() {
        let page = command()
            .find_subcommand_mut("apply")
            .unwrap()
            .render_help()
            .to_string();
        let place = |flag: &str| page.find(&format!("\n      --{flag} ")).expect(flag);
        let (everyday, of_roles) = (
            EVERYDAY_FLAGS.split_whitespace(),
            ROLE_FLAGS.split_whitespace(),
        );
        assert!(page.find("Examples:") < everyday.clone().map(place).min());
        assert!(everyday.map(place).max() < Some(place("wait")));
        assert!(of_roles.map(place).min() > Some(place("wait")));
    }

    #[test]
    fn every_command_is_listed_once() {
        let page = command().render_help().to_string();
        for one in Cli::command().get_subcommands() {
            let count = page.matches(&format!("\n  {} ", one.get_name())).count();
            assert_eq!(count, usize::from(!one.is_hide_set()), "{page}");
        }
    }
}
