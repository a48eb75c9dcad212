"""The loop that tunes a model: `Tuner`, `minimize` and their `Result`.

`_table` turns the records into the search's table, and `_run` calls the search's three steps.
`_tuner` adds the store, the clock and the user's requests. One trial goes this way:

1. `Tuner.ask` takes a trial that an earlier process left, or one that the user enqueued. Otherwise
   it calls `Run.propose`.
2. `search.propose` returns the next trial of the initial design. After the design, it tries its
   `_rules` in turn, and most often maximises α.
3. For that, `search/_candidates.py` draws the representers, prices each candidate with the cost
   model, and asks the public `EntropySearchPerCost` for the information gain.
4. `Tuner.ask` makes the proposal a `Record`, and `records/_ledger.py` writes that to the store.
   Then the user trains, or `minimize` does in `running/_training.py`.
5. `Tuner.tell` adds the result to the record, and writes it again.
6. `_table` turns all records into the table. A learning curve becomes a few entries here, so the
   search sees epochs only as a second fidelity.
7. `Run.fitted` calls `search.fit`, which builds the public models and continues the last step's
   chains, and then `search.rank`. That orders the configurations by the named reasons in
   `search/_reasons.py`. Its `Choice` becomes the `Answer`, which every view shows.
"""
