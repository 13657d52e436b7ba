//! The command line, the Ansible module and the daemon. Each builds a request, and holds no lifecycle logic.

mod ansible;
mod cli;
mod daemon;
mod process;

use std::path::Path;
use std::process::ExitCode;

/// Runs the program with the process's arguments.
pub fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    match &arguments[..] {
        // Ansible runs a binary module with the path of its arguments, and nothing else.
        [path] if Path::new(path).is_absolute() && Path::new(path).is_file() => {
            process::block_on(ansible::run(Path::new(path)))
        }
        _ => cli::main(),
    }
}
