fn main() -> std::process::ExitCode {
    container_manage::main()
}
