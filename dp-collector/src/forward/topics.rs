//! Which topic a stream goes to.

const MAX_LEN: usize = 249;

/// Looks for `group.stream`, then for `group`, as a stock DataProxy does, then takes `default`.
#[cfg(any(feature = "kafka", test))]
pub(super) fn topic(
    topics: &std::collections::BTreeMap<String, String>,
    default: &str,
    (group, stream): (&str, &str),
) -> Result<String, String> {
    let template = topics.get(&format!("{group}.{stream}")).or_else(|| topics.get(group));
    fill(template.map_or(default, String::as_str), group, stream)
}

pub(super) fn check(template: &str) -> Result<(), String> {
    fill(template, "g", "s").map(drop).map_err(|_| {
        format!(
            "{template:?} cannot be a Kafka topic; use letters, digits, '.', '_', '-', \
             {{group}} and {{stream}}"
        )
    })
}

fn fill(template: &str, group: &str, stream: &str) -> Result<String, String> {
    let parts: Vec<_> =
        template.split("{group}").map(|part| part.replace("{stream}", stream)).collect();
    let topic = parts.join(group);
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if topic.len() > MAX_LEN || !topic.bytes().all(is_legal) || ["", ".", ".."].contains(&&*topic) {
        return Err(format!("{topic:?} cannot be a Kafka topic; map the stream in [kafka.topics]"));
    }
    Ok(topic)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stream_wins_over_the_group_and_names_stay_text() {
        let topics = [("web.access", "hits"), ("web", "web-{stream}")];
        let topics = topics.map(|(key, value)| (key.to_owned(), value.to_owned())).into();
        let topic = |group, stream| topic(&topics, "all.{group}", (group, stream)).ok();
        assert_eq!(topic("web", "access").unwrap(), "hits");
        assert_eq!(topic("web", "error").unwrap(), "web-error");
        assert_eq!(topic("db", "slow").unwrap(), "all.db");
        assert_eq!(
            [topic("{stream}", "x"), topic("数据", ""), topic("a\0", "")],
            [None, None, None]
        );
        assert!(check("{group}.{stream}").is_ok() && check("{Group}").is_err());
    }
}
