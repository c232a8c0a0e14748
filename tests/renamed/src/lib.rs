#![deny(warnings)]

mod deep {
    mod inside {
        #[streams::stream_handler(stream = "far", group = "away")]
        async fn forward(entry: streams::Entry, publisher: streams::Publisher) -> Result<(), streams::Error> {
            publisher.send("near", streams::Message::new().field("from", entry.id().to_string())).await.map(drop)
        }
    }
}
