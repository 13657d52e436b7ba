//! The first page of `--help`, which lists the commands by task. clap has only one list.

use clap::{Command, CommandFactory};

use super::commands::Cli;

/// Each heading, with its commands.
const TASKS: [(&str, &[&str]); 6] = [
    ("Check the files", &["validate", "show", "graph", "export"]),
    (
        "Deploy and update",
        &[
            "apply",
            "pull",
            "rollback",
            "snapshots",
            "generations",
            "prune",
        ],
    ),
    (
        "See what is going on",
        &["status", "logs", "health", "history"],
    ),
    (
        "Act on containers",
        &[
            "start",
            "stop",
            "restart",
            "remove",
            "reconnect",
            "exec",
            "run",
        ],
    ),
    ("Keep the node converged", &["daemon", "pause", "resume"]),
    (
        "Set up",
        &["install-shutdown-units", "schema", "completions", "module"],
    ),
];

/// The command line, with that page.
pub fn command() -> Command {
    let command = Cli::command();
    let heading = *command.get_styles().get_header();
    let literal = *command.get_styles().get_literal();
    let mut list = String::new();
    for (task, names) in TASKS {
        list += &format!("{heading}{task}:{heading:#}\n");
        for found in names
            .iter()
            .filter_map(|name| command.find_subcommand(name))
        {
            let about = found.get_about().unwrap_or_default();
            list += &format!("  {literal}{:<12}{literal:#}  {about}\n", found.get_name());
        }
        list.push('\n');
    }
    command.help_template(format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{list}{heading}Options:{heading:#}\n{{options}}{{after-help}}"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_listed_once() {
        let page = command().render_help().to_string();
        for one in Cli::command().get_subcommands() {
            let count = page.matches(&format!("\n  {} ", one.get_name())).count();
            assert_eq!(count, usize::from(!one.is_hide_set()), "{page}");
        }
    }
}
