//! The language of the text corpora.
//!
//! A line `= GAP PREFIX` opens a system, whose lines come up to `GAP` milliseconds apart and start
//! with `PREFIX`. Each line after it is one message; earlier ones are more frequent. `#` starts a
//! comment line. Fields stand between backquotes:
//!
//! | Field | Gives |
//! |---|---|
//! | `time`, `ms`, `epoch` | the clock: `10:04:59`, `042`, `1798884299` |
//! | `seq` | a counter |
//! | `5-90` | any number in the range |
//! | `x8` | that many random hex digits |
//! | `a\|b\|c` | one of these, the first most often |
//! | `@9 FIELD` | one of 9 values of the field, which change slowly, as sessions do |
//! | `ip` | an IPv4 address |

use std::io::Write;

use fastrand::Rng;

/// One source of lines.
pub(super) struct System {
    gap: u64,
    prefix: Vec<Field>,
    messages: Vec<Vec<Field>>,
    clock: Clock,
    last: usize,
}

struct Clock {
    ms: u64,
    lines: u64,
}

enum Field {
    Text(&'static str),
    Time,
    Millis,
    Epoch,
    Sequence,
    Number(u64, u64),
    Hex(usize),
    Choice(Vec<&'static str>),
    Pool(usize, Box<Field>),
    Ip,
}

pub(super) fn parse(text: &'static str) -> Vec<System> {
    let mut systems = Vec::new();
    for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        if let Some((gap, prefix)) = line.strip_prefix("= ").and_then(|rest| rest.split_once(' ')) {
            systems.push(System {
                gap: gap.parse().expect("a system starts with its gap"),
                prefix: fields(prefix),
                messages: Vec::new(),
                clock: Clock { ms: 1_798_884_000_000, lines: 0 },
                last: 0,
            });
        } else {
            systems.last_mut().expect("a message follows a system").messages.push(fields(line));
        }
    }
    systems
}

fn fields(line: &'static str) -> Vec<Field> {
    let parts = line.split('`').enumerate();
    parts.map(|(i, part)| if i % 2 == 0 { Field::Text(part) } else { Field::parse(part) }).collect()
}

impl System {
    pub(super) fn write_line(&mut self, rng: &mut Rng, out: &mut Vec<u8>) {
        self.clock.ms += skewed(rng, self.gap as usize) as u64;
        self.clock.lines += 1;
        // Programs repeat themselves and log their steps in order, with other threads in between.
        self.last = match rng.u8(..10) {
            0..2 => self.last,
            2..6 => (self.last + 1) % self.messages.len(),
            _ => skewed(rng, self.messages.len()),
        };
        for field in self.prefix.iter().chain(&self.messages[self.last]) {
            field.write(&self.clock, rng, out);
        }
    }
}

impl Field {
    fn parse(spec: &'static str) -> Self {
        let number = |text: &str| text.parse::<u64>().expect("a number in a field");
        match spec {
            "time" => Self::Time,
            "ms" => Self::Millis,
            "epoch" => Self::Epoch,
            "seq" => Self::Sequence,
            "ip" => Self::Ip,
            _ if spec.contains('|') => Self::Choice(spec.split('|').collect()),
            _ => match (spec.split_once(' '), spec.split_once('-')) {
                (Some((size, of)), _) => {
                    Self::Pool(number(&size[1..]) as usize, Box::new(Self::parse(of)))
                }
                (None, Some((low, high))) => Self::Number(number(low), number(high)),
                (None, None) => Self::Hex(number(&spec[1..]) as usize),
            },
        }
    }

    fn write(&self, clock: &Clock, rng: &mut Rng, out: &mut Vec<u8>) {
        let seconds = clock.ms / 1000;
        match self {
            Self::Text(text) => out.write_all(text.as_bytes()),
            Self::Time => {
                write!(
                    out,
                    "{:02}:{:02}:{:02}",
                    seconds / 3600 % 24,
                    seconds / 60 % 60,
                    seconds % 60
                )
            }
            Self::Millis => write!(out, "{:03}", clock.ms % 1000),
            Self::Epoch => write!(out, "{seconds}"),
            Self::Sequence => write!(out, "{}", 100_000 + clock.lines),
            Self::Number(low, high) => write!(out, "{}", rng.u64(low..=high)),
            Self::Hex(digits) => (0..*digits).try_for_each(|_| write!(out, "{:x}", rng.u8(..16))),
            Self::Choice(words) => out.write_all(words[skewed(rng, words.len())].as_bytes()),
            Self::Pool(size, field) => {
                let member = clock.lines / 100 + skewed(rng, *size) as u64;
                return field.write(clock, &mut Rng::with_seed(member), out);
            }
            Self::Ip => write!(out, "10.{}.{}.{}", rng.u8(..4), rng.u8(..), rng.u8(1..)),
        }
        .expect("a Vec takes any write");
    }
}

/// A number below `limit`, with small ones far more likely.
fn skewed(rng: &mut Rng, limit: usize) -> usize {
    (rng.f64().powi(3) * limit as f64) as usize
}
