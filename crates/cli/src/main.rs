//! The binary. The Python package runs the same command.

fn main() -> std::process::ExitCode {
    recoflow::main(std::env::args_os()).into()
}
