//! Speaks to a server as `redis-cli -c` would, without the code under test.

use redis::{Connection, FromRedisValue, RedisResult, Value};

use crate::wait::SECOND;

#[derive(Clone, Debug)]
pub struct Raw {
    pub url: String,
}

pub type Fields = Vec<(String, String)>;

impl Raw {
    pub fn at(port: u16) -> Self {
        Self { url: format!("redis://127.0.0.1:{port}") }
    }

    pub fn connect(&self) -> RedisResult<Connection> {
        let connection = redis::Client::open(self.url.as_str())?.get_connection_with_timeout(10 * SECOND)?;
        connection.set_read_timeout(Some(30 * SECOND))?;
        Ok(connection)
    }

    pub fn try_words<T: FromRedisValue>(&self, words: &[impl AsRef<[u8]>]) -> RedisResult<T> {
        let mut command = redis::Cmd::new();
        words.iter().for_each(|word| _ = command.arg(word.as_ref()));
        command.query(&mut self.connect()?).or_else(|error| match error.redirect_node() {
            Some((node, _)) if error.code() == Some("MOVED") => {
                Self { url: format!("redis://{node}") }.try_words(words)
            }
            _ => Err(error),
        })
    }

    pub fn try_ask<T: FromRedisValue>(&self, line: &str) -> RedisResult<T> {
        self.try_words(&line.split_whitespace().collect::<Vec<_>>())
    }

    #[track_caller]
    pub fn ask<T: FromRedisValue>(&self, line: &str) -> T {
        self.try_ask(line).expect(line)
    }

    #[track_caller]
    pub fn run(&self, line: &str) {
        self.ask::<Value>(line);
    }

    #[track_caller]
    pub fn count(&self, line: &str) -> usize {
        self.ask(line)
    }

    /// Adds an entry to `orders`, and gives its id.
    #[track_caller]
    pub fn add(&self, fields: &str) -> String {
        self.ask(&format!("XADD orders * {fields}"))
    }

    /// Adds an entry to `orders` for each number, with that as its field `n`.
    #[track_caller]
    pub fn add_many(&self, numbers: impl IntoIterator<Item = u64>, fields: &str) -> Vec<String> {
        let (mut all, fields) = (redis::pipe(), fields.split_whitespace().collect::<Vec<_>>());
        numbers.into_iter().for_each(|n| _ = all.cmd("XADD").arg(("orders", "*", "n", n)).arg(&fields));
        all.query(&mut self.connect().unwrap()).unwrap()
    }

    /// Makes `consumer` read this many entries of `orders`, and never settle them.
    #[track_caller]
    pub fn abandon(&self, consumer: &str, count: usize) {
        _ = self.try_ask::<()>("XGROUP CREATE orders workers 0 MKSTREAM");
        self.run(&format!("XREADGROUP GROUP workers {consumer} COUNT {count} STREAMS orders >"));
    }

    #[track_caller]
    pub fn entries(&self, stream: &str) -> Vec<(String, Fields)> {
        self.try_words(&["XRANGE", stream, "-", "+"]).unwrap()
    }

    #[track_caller]
    pub fn dead(&self) -> Vec<Letter> {
        self.entries("{orders}:workers:dead").into_iter().map(|(_, fields)| Letter(fields)).collect()
    }

    /// The id, owner, idle time and deliveries of each pending entry.
    #[track_caller]
    pub fn pending(&self) -> Vec<(String, String, i64, u64)> {
        self.ask("XPENDING orders workers - + 100000")
    }

    #[track_caller]
    pub fn consumers(&self) -> Vec<String> {
        let rows: Vec<Vec<Value>> = self.ask("XINFO CONSUMERS orders workers");
        rows.iter().map(|row| String::from_redis_value_ref(&row[1]).unwrap()).collect()
    }

    /// Whether nothing is pending, and no record is left.
    pub fn is_settled(&self) -> bool {
        let none = |line| self.try_ask::<u64>(line).is_ok_and(|count| count == 0);
        self.try_ask::<Vec<Value>>("XPENDING orders workers - + 1").is_ok_and(|rows| rows.is_empty())
            && none("EXISTS {orders}:workers:retry {orders}:workers:records {orders}:workers:copies")
            && none(
                "EXISTS {orders}:workers:lanes {orders}:workers:unlisted {orders}:workers:errors {orders}:workers:slots",
            )
            && none("XLEN {orders}:workers:replay")
    }

    /// One value of `INFO`, or nothing.
    pub fn info(&self, name: &str) -> String {
        self.try_ask::<redis::InfoDict>("INFO everything").ok().and_then(|info| info.get(name)).unwrap_or_default()
    }

    /// Whether a read is blocked on the server.
    pub fn is_read(&self) -> bool {
        !matches!(self.info("blocked_clients").as_str(), "" | "0")
    }
}

#[derive(Debug)]
pub struct Letter(pub Fields);

impl std::ops::Index<&str> for Letter {
    type Output = String;

    fn index(&self, name: &str) -> &String {
        &self.0.iter().find(|(field, _)| field == name).expect(name).1
    }
}
