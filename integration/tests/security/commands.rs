//! The commands that make keys and certificates, and the client commands' credentials.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use geminga_integration::{Ended, Process, Secured, Server, geminga};

#[test]
fn what_the_commands_make_secures_a_server() {
    let directory = tempfile::tempdir().unwrap();
    let within = |arguments: &str| arguments.replace('@', &format!("{}/", directory.path().display()));
    let run = |arguments: &str, input| -> Ended { Process::run(&mut geminga(&within(arguments)), input) };
    run("tls node n --dir @", "").fails(1, &["geminga tls ca"]);
    for command in
        ["tls ca --dir @", "tls node n --dir @", "tls client ann --dir @", "auth secret-key @secret"]
    {
        run(command, "").ok();
    }
    run("auth key-pair @private @public", "").ok();
    run("auth user ann --users @users", "first\n").ok();
    run("auth user ann --users @users", "-a b:c\r\n").ok();
    run("auth user bob --users @users", "").fails(1, &["empty"]);
    run("tls ca --dir @", "").fails(1, &["exists already"]);
    run("auth key-pair @unmade @public", "").fails(1, &["exists already"]);
    assert!(!directory.path().join("unmade").exists());
    for secret in ["ca.key", "n.key", "ann.key", "secret", "private", "users"] {
        assert_eq!(
            directory.path().join(secret).metadata().unwrap().permissions().mode() & 0o777,
            0o600,
            "{secret}"
        );
    }

    let server = Server::start(&within(
        "serve --region us --tls-cert @n.pem --tls-key @n.key --client-ca @ca.pem --users @users \
         --token-secret-key @secret --token-public-key @public --token-audience mq --superusers ann",
    ));
    let (plain, tls) = (server.url(), server.address("native-tls", 0));
    let list = |flags: &str| run(&format!("tenant list --url {tls} --ca-file @ca.pem {flags}"), "");
    let token = |flags: &str| run(&format!("auth token ann {flags}"), "").ok();
    std::fs::write(
        directory.path().join("token"),
        token("--private-key @private --audience mq --expires-in 1h"),
    )
    .unwrap();
    let signed = format!("--token {}", token("--secret-key @secret --audience mq"));
    for flags in [&signed, "--token-file @token", "--cert-file @ann.pem --key-file @ann.key"] {
        assert_eq!(list(flags).ok(), "public\n");
    }
    Process::run(server.client("tenant list --user ann").env("GEMINGA_PASSWORD", "-a b:c"), "").ok();

    // With a time-out of an hour, these would not end if they were tried again.
    list("--timeout 1h --user ann --password first").fails(1, &["password is wrong"]);
    list("--timeout 1h").fails(1, &["credentials are needed"]);
    list(&format!("--timeout 1h --token {}", token("--secret-key @secret"))).fails(1, &["audience"]);
    list("--token x --user ann").fails(2, &["only one of"]);
    list("--cert-file @ann.pem --key-file @n.key").fails(1, &["is not the key of"]);
    run(&format!("tenant list --url {tls}"), "").fails(1, &["speaks TLS"]);
    run(&format!("tenant list --url {plain} --ca-file @ca.pem"), "").fails(1, &["does not speak TLS"]);
    run("tls ca --dir @other", "").ok();
    run(&format!("tenant list --url {tls} --ca-file @other/ca.pem"), "").fails(1, &["not trusted"]);
}

#[test]
fn rsa_keys_work_in_the_form_that_pulsar_writes_them() {
    let directory = tempfile::tempdir().unwrap();
    for arguments in [
        "genpkey -algorithm RSA -out pair",
        "pkcs8 -topk8 -nocrypt -in pair -outform DER -out private",
        "pkey -pubout -in pair -outform DER -out public",
    ] {
        Process::run(Command::new("openssl").args(arguments.split(' ')).current_dir(&directory), "").ok();
    }
    let token =
        Process::run(geminga("auth token ann --private-key private").current_dir(&directory), "").ok();
    let public = directory.path().join("public");
    let server =
        Server::start(&format!("serve --region us --superusers ann --token-public-key {}", public.display()));
    server.run(&format!("tenant create acme --token {token}"), "").ok();
}

#[test]
fn the_benchmark_signs_in_and_no_command_prints_a_secret() {
    let secured = Secured::start("serve --region us");
    let token = secured.keys.token("root");
    let report = secured.run("stranger", &format!("bench --messages 100 --json --token {token}"), "").json();
    assert!(report["command"].as_str().unwrap().ends_with("--token ..."), "{report}");

    for arguments in
        ["produce t", "produce --help", "topic list --help", "bench --help", "topic list --nonsense"]
    {
        let mut command = secured.keys.command(&secured.server, "root", arguments);
        command.env("GEMINGA_LOG", "trace,tarpc=trace");
        let by_token = Process::run(&mut command, "x");
        command
            .env_remove("GEMINGA_TOKEN")
            .env("GEMINGA_USER", "root")
            .env("GEMINGA_PASSWORD", "password-of-root");
        for ended in [by_token, Process::run(&mut command, "x")] {
            let printed = ended.stderr + &String::from_utf8_lossy(&ended.stdout);
            assert!(
                !printed.is_empty() && !printed.contains(&token) && !printed.contains("password-of"),
                "{printed}"
            );
        }
    }
    let builder = secured.keys.builder(&secured.server).token(token.clone());
    assert!(!format!("{builder:?} {:?}", builder.clone().connect_lazily()).contains(&token));
}
