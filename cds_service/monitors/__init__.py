"""The listener for bedside monitors: IHE PCD alarms and waveforms, in HL7 v2 over MLLP.

`listener` reads MLLP frames and parses them (`messages`). `handler` then keeps each bed's
waveforms (`waveforms`, `beds`, `buffer`), finds the window that belongs to each alarm
(`indications`, `alignment`), and passes both to `usecases.monitoring`.

The hospital's ADT messages are read by `adt`, and `handler` passes them to `usecases.adt`.

An ECG file that comes as a result goes to `results` instead, which has `attachments` decode it.
`verdicts` handles what follows a verdict, and `acknowledgements` writes the answer to each frame.
"""
