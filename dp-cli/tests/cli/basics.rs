//! What holds for every command.

use crate::harness::Scratch;

#[test]
fn a_usage_error_exits_with_2_and_leaves_standard_output_empty() {
    let run = Scratch::new().run(&["no-such-command"]);
    assert_eq!(run.code, Some(2));
    assert_eq!(run.stdout, b"");
    assert!(run.stderr.contains("no-such-command"), "{}", run.stderr);
}

#[test]
fn completions_name_the_commands() {
    let script = Scratch::new().run(&["completions", "bash"]).success().text();
    assert!(script.contains("completions") && script.contains("--log-level"));
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let scratch = Scratch::new();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = scratch.command(&["completions", "zsh"]).stdout(writer).output().unwrap();
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]));
}
