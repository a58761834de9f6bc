use dp_collector::Config;

fn load(text: &str) -> Result<Config, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("data = 'data'\n{text}")).unwrap();
    Config::load(&file, |_| {}).map_err(|error| error.to_string())
}

#[cfg(feature = "kafka")]
#[test]
fn kafka_keys_may_be_dotted_or_quoted_and_secrets_stay_out_of_sight() {
    let config = load(
        "[kafka]\nbrokers = 'a:1, b:2'\nformat = 'Records'\n\
         [kafka.topics]\nweb.access = 'hits'\n\
         [kafka.options]\nlinger.ms = 20\n'sasl.password' = 'hunter2'\n",
    )
    .unwrap();
    assert_eq!(config.kafka.brokers, ["a:1", "b:2"]);
    assert_eq!(
        (&*config.kafka.topics["web.access"], &*config.kafka.options["linger.ms"]),
        ("hits", "20")
    );
    assert!(!format!("{config:?}").contains("hunter2"));

    let error = load("[kafka]\nbrokers = ['a:1']\noptions.sasl.pasword = 'hunter2'").unwrap_err();
    assert!(
        error.contains("line 4") && error.contains("sasl.pasword") && !error.contains("hunter2"),
        "{error}"
    );
}

#[test]
fn a_mistake_is_named_with_its_line() {
    for (text, expected) in [
        ("[kafka]\ntopic = 't'", "no brokers"),
        ("[kafka]\nbrokers = 'a'", "not HOST:PORT"),
        ("[kafka]\ntopic = 'a b'\nbrokers = 'a:1'", "cannot be a Kafka topic"),
        ("[kafka]\noptions.'transactional.id' = 'x'\nbrokers = 'a:1'", "cannot be set"),
        ("[kafka]\nformat = 'json'", "inlong or records"),
        ("[relay]\nto = 'localhost:46801'", "this collector's own"),
        ("[relay]\ntls = { ca = 'ca.pem', key = 'key.pem' }", "go together"),
        ("[http]\nadvertise = '0.0.0.0'", "clients can reach"),
    ] {
        let error = load(text).unwrap_err();
        assert!(error.contains(expected) && error.contains("line 3"), "{text}: {error}");
    }
}
