-- The running totals behind /metrics. Each process adds its own share every few seconds, so the
-- table grows with the number of agents and tools, and never with history.
CREATE TABLE tarry.totals (
    metric text NOT NULL,
    labels text[] NOT NULL,
    part   text NOT NULL,                     -- of a histogram: `sum`, or a bucket's upper bound
    value  double precision NOT NULL,
    PRIMARY KEY (metric, labels, part)
) WITH (fillfactor = 50);

-- So that a scrape reads only the latest failures, however many are kept.
CREATE INDEX deliveries_failed ON tarry.deliveries (failed_at) WHERE failed_at IS NOT NULL;
