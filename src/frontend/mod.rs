//! The command line, the Ansible module and the daemon. Each builds a request, and holds no
//! lifecycle logic.

mod ansible;
mod cli;
mod daemon;
mod data;
mod inquiry;
mod named;
mod options;
mod process;
mod project;
mod remembered;
mod services;

use std::path::Path;
use std::process::ExitCode;
use std::rc::Rc;

use crate::host::real::data_helper;
use crate::render;
use crate::spec::realm::Realm;

/// Runs the program with the process's arguments.
///
/// A command whose report could not be written has failed, even if its work is done.
pub fn main() -> ExitCode {
    let status = run_front_end();
    let Some(cause) = render::lost_output() else {
        return status;
    };
    render::eprint(&format!(
        "error: cannot write the report to standard output: {cause}\n"
    ));
    // Bad input keeps its own status, which also says that nothing changed.
    if status == ExitCode::from(process::BAD_INPUT) {
        return status;
    }
    ExitCode::from(process::FAILED)
}

fn run_front_end() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    match &arguments[..] {
        // Ansible runs a binary module with the path of its arguments, and nothing else.
        [path] if Path::new(path).is_absolute() && Path::new(path).is_file() => {
            process::block_on(ansible::run(Path::new(path), &Rc::new(Realm::system())))
        }
        [word, order] if word == data_helper::COMMAND => {
            data_helper::main(&order.to_string_lossy())
        }
        _ => cli::main(),
    }
}
