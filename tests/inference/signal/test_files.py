import edfio
import numpy as np
import pytest
import wfdb
from hypothesis import given
from hypothesis import strategies as st

from inference.signal.files import open_recording
from inference.signal.lead_names import ecg_channels, standard_name
from inference.signal.recording import RecordingError

WAVE_MV = np.sin(np.arange(2500) / 20)


def write_wfdb(folder, name="r", names=("MLII",), units=("mV",), fmt="16", samples=WAVE_MV, fs=250):
    signals = np.tile(samples[:, None], len(names))
    wfdb.wrsamp(
        name, fs, list(units), list(names), signals, fmt=[fmt] * len(names), write_dir=str(folder)
    )
    return folder / f"{name}.hea"


def write_edf(folder, annotations=None):
    signals = [
        edfio.EdfSignal(WAVE_MV[:250], 25, label="Resp chest", physical_dimension="mV"),
        edfio.EdfSignal(1000 * WAVE_MV, 250, label="ECG V5", physical_dimension="uV"),
        edfio.EdfSignal(WAVE_MV, 250, label="C3-A2", physical_dimension="uV"),
    ]
    edfio.Edf(signals, annotations=annotations).write(folder / "r.edf")
    return folder / "r.edf"


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("MLII", "II"),
        ("Lead II", "II"),
        ("ECG II", "II"),
        ("ii", "II"),
        ("avr", "aVR"),
        ("MDC_ECG_ELEC_POTL_V1", "V1"),
        ("ECG-aVR", "aVR"),
        ("Lead - II", "II"),
        ("V-1", "V1"),
        ("\u2162", "III"),
        ("ECG C2", "V2"),
        ("C3", None),
        ("-aVR", None),
        ("I-II", None),
        ("II-I", None),
        ("I+I", None),
        ("Lead I - Lead II", None),
        ("ECG 1", None),
        ("ECG", None),
        ("", None),
    ],
)
def test_lead_spellings_have_one_standard_name(text, name):
    assert standard_name(text) == name


@pytest.mark.parametrize(
    ("channels", "leads"),
    [
        ([("II", "mV"), ("PLETH", "NU"), ("V", "mV"), ("ABP", "mmHg")], [0, 2]),
        ([("ch1", "mV"), ("ch2", "mmHg"), ("Pleth", "mV"), ("", "")], [0, 3]),
        ([("Fp1-F7", "uV"), ("EKG", "uV"), ("aux", "uV"), ("ECG rate", "bpm")], [1]),
        ([("Fp1-F7", "uV"), ("EEG", "uV")], []),
        ([("ECG", "mV"), ("Stim", "mV"), ("aux", "mV"), ("-", "mV")], [0]),
        ([("ECG", "uV"), ("ECG_HR", ""), ("ECG LeadOff", ""), ("ECG 2", "Ohm")], [0]),
        ([("ch1", "mV"), ("Trigger", "mV")], [0]),
        ([("II", "mV"), ("I-II", "mV"), ("V1-V2", "mV"), ("-aVR", "mV")], [0, 1, 2, 3]),
    ],
)
def test_only_ecg_channels_are_taken(channels, leads):
    assert ecg_channels(channels) == leads


@pytest.mark.parametrize("fmt", ["16", "212", "80", "24", "516"])
def test_a_wfdb_section_holds_the_samples_between_its_times(tmp_path, fmt):
    source = open_recording(write_wfdb(tmp_path, fmt=fmt))
    (channel,) = source.section(2, 99).channels
    assert (source.duration_s, channel.name, channel.calibrated) == (10, "II", True)
    np.testing.assert_allclose(channel.samples, WAVE_MV[500:], atol=0.01)
    assert source.section(10, 20).duration_s == 0


@pytest.mark.parametrize("gain", ["200", "81.5(-300)", "-1000(12)", "0"])
def test_format_16_is_read_as_the_wfdb_package_reads_it(tmp_path, gain):
    counts = np.random.default_rng(0).integers(-32768, 32768, (2, 6000)).astype("<i2")
    counts[:, ::17] = -32768
    (tmp_path / "a.dat").write_bytes(bytes(24) + counts[0].tobytes())
    (tmp_path / "b.dat").write_bytes(counts[1].tobytes())
    formats = {"I": "a.dat 16+24", "II": "a.dat 16x2+24", "V1": "a.dat 16+24", "V2": "b.dat 16"}
    lines = [f"{stored} {gain}/mV 16 0 0 0 0 {lead}" for lead, stored in formats.items()]
    (tmp_path / "r.hea").write_text("\n".join(["r 4 250 1500", *lines]))
    assert_read_as_by_wfdb(tmp_path / "r.hea")


def test_flac_is_read_as_the_wfdb_package_reads_it(tmp_path):
    leads_mv = np.random.default_rng(0).normal(size=(3, 3000))
    leads_mv[:, ::17] = np.nan
    wfdb.wrsamp(
        "r", 250, ["mV"] * 3, ["I", "II", "V1"], e_p_signal=list(leads_mv),
        samps_per_frame=[2] * 3, fmt=["516"] * 3, write_dir=str(tmp_path),
    )  # fmt: skip
    assert_read_as_by_wfdb(tmp_path / "r.hea")


def assert_read_as_by_wfdb(header):
    expected = wfdb.read_record(header, layout="expanded", start=250, stop=1250)
    channels = open_recording(header).section(1, 5).channels
    for channel, samples in zip(channels, expected.signals.values, strict=True):
        np.testing.assert_allclose(channel.samples, samples, rtol=1e-6)


def test_microvolts_become_millivolts_and_invalid_samples_nan(tmp_path):
    samples = np.where(np.arange(2500) == 7, np.nan, WAVE_MV)
    path = write_wfdb(tmp_path, names=("ABP", "V1"), units=("mmHg", "uV"), samples=1000 * samples)
    (channel,) = open_recording(path).section(0, 10).channels
    np.testing.assert_allclose(channel.samples, samples, atol=0.001)


def test_a_header_without_length_or_gain_is_read_as_uncalibrated(tmp_path):
    path = write_wfdb(tmp_path)
    path.write_text("r 1 250\nr.dat 16\n")
    source = open_recording(path)
    assert source.duration_s == 10
    assert not source.section(1, 2).channels[0].calibrated


def test_each_lead_keeps_its_own_rate(tmp_path):
    wfdb.wrsamp(
        "r", 125, ["mV", "mV"], ["I", "II"], e_p_signal=[WAVE_MV, WAVE_MV[::2]],
        samps_per_frame=[2, 1], fmt=["16", "16"], write_dir=str(tmp_path),
    )  # fmt: skip
    channels = open_recording(tmp_path / "r.hea").section(0, 4).channels
    assert [(c.sampling_rate_hz, len(c.samples)) for c in channels] == [(250, 1000), (125, 500)]


def test_segments_are_joined_and_their_gaps_are_missing_samples(tmp_path):
    write_wfdb(tmp_path, "a", names=("II",))
    write_wfdb(tmp_path, "b", names=("ABP", "II"), units=("mmHg", "mV"))
    (tmp_path / "layout.hea").write_text(
        "layout 2 250 0\n~ 0 200/mV 16 0 0 0 0 II\n~ 0 10/mmHg 16 0 0 0 0 ABP\n"
    )
    (tmp_path / "r.hea").write_text("r/4 2 250 5500\nlayout 0\na 2500\n~ 500\nb 2500\n")
    (channel,) = open_recording(tmp_path / "r.hea").section(0, 22).channels
    expected = np.concatenate([WAVE_MV, np.full(500, np.nan), WAVE_MV])
    np.testing.assert_allclose(channel.samples, expected, atol=0.001)


@pytest.mark.parametrize("annotations", [None, [edfio.EdfAnnotation(1, None, "button")]])
def test_an_edf_section_holds_the_ecg_alone_in_millivolts(tmp_path, annotations):
    source = open_recording(write_edf(tmp_path, annotations))
    (channel,) = source.section(2.5, 99).channels
    assert (source.duration_s, channel.name) == (10, "V5")
    np.testing.assert_allclose(channel.samples, WAVE_MV[625:], atol=0.001)
    assert source.section(10, 20).duration_s == 0


def test_an_interruption_of_an_edf_is_missing_time(tmp_path):
    path = write_edf(tmp_path, [edfio.EdfAnnotation(1, None, "button")])
    path.write_bytes(path.read_bytes().replace(b"EDF+C", b"EDF+D"))
    assert (open_recording(path).duration_s, open_recording(path).notes) == (10, ())
    path.write_bytes(path.read_bytes().replace(b"+9\x14\x14\0\0", b"+19\x14\x14\0"))
    source = open_recording(path)
    expected = np.concatenate([WAVE_MV[:2250], np.full(2500, np.nan), WAVE_MV[2250:]])
    np.testing.assert_allclose(source.section(1, 99).channels[0].samples, expected[250:], atol=1e-3)
    assert "interruptions" in source.notes[0]


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("r 1 250 2500\nother.dat 16 200/mV 16 0 0 0 0 II", "other.dat beside it"),
        ("r 1 250 5000\nr.dat 16 200/mV 16 0 0 0 0 II", "truncated"),
        ("r 1 250 2500\nr.dat 16 200/mmHg 16 0 0 0 0 ABP", "no ECG channel. It has ABP"),
        ("r 0 250 2500", "no ECG channel"),
        ("r 1 10 2500\nr.dat 16 200/mV 16 0 0 0 0 II", "10 Hz"),
        ("r 1 250 9999999999\nr.dat 16 200/mV 16 0 0 0 0 II", "the limit is 31"),
        ("r/1 1 250 2500\nr 2500", "segments of its own"),
        ("", "is empty"),
        ("# only a comment", "Line 1 of r.hea should give a name"),
        ("r 2 250 2500\nr.dat 16", "declares 2 signals, but has lines for 1"),
        ("r 1 0 2500\nr.dat 16", "rate of 0 Hz"),
        ("r 1 250 2500\nr.dat 17", "format 17"),
        ("r 1 250 2500\nr.dat 516", "not the FLAC file"),
        ("r 1 250 2500\n\nr.dat 16 1,000/mV", "Line 3 of r.hea should give"),
    ],
)
def test_a_faulty_header_is_refused_when_opened_with_its_cause(tmp_path, header, cause):
    path = write_wfdb(tmp_path)
    path.write_text(header)
    with pytest.raises(RecordingError, match=cause) as error:
        open_recording(path)
    assert str(tmp_path) not in str(error.value)


@pytest.mark.parametrize(
    "header",
    [
        "r 1 250 2500\n../r.dat 16 200/mV 16 0 0 0 0 II",
        "r 1 250 2500\n{outside}/r.dat 16 200/mV 16 0 0 0 0 II",
        "r/1 1 250 2500\n../r 2500",
    ],
)
def test_a_header_cannot_name_a_file_outside_its_folder(tmp_path, header):
    write_wfdb(tmp_path)
    (tmp_path / "upload").mkdir()
    (tmp_path / "upload/r.hea").write_text(header.format(outside=tmp_path))
    with pytest.raises(RecordingError):
        open_recording(tmp_path / "upload/r.hea")


def test_truncated_missing_and_unknown_files_are_refused(tmp_path):
    edf = write_edf(tmp_path)
    edf.write_bytes(edf.read_bytes()[:6000])
    write_wfdb(tmp_path, fmt="516")
    flac = tmp_path / "r.dat"
    flac.write_bytes(flac.read_bytes()[:-200])
    causes = {
        "r.edf": "truncated",
        "r.hea": "truncated",
        "x.hea": "no file",
        "r.dat": "no known format",
    }
    for name, cause in causes.items():
        with pytest.raises(RecordingError, match=cause):
            open_recording(tmp_path / name)


@pytest.mark.parametrize("write", [write_wfdb, write_edf])
@given(position=st.integers(0, 1023), damage=st.text("0123456789 -.+x/\n", min_size=1, max_size=3))
def test_a_damaged_header_is_read_or_refused_but_never_crashes(
    tmp_path_factory, write, position, damage
):
    path = write(tmp_path_factory.mktemp("damaged"))
    content = bytearray(path.read_bytes())
    position %= len(content)
    content[position : position + len(damage)] = damage.encode()
    path.write_bytes(content)
    try:
        channels = open_recording(path).section(0, 5).channels
    except RecordingError:
        return
    assert channels
    assert not any(np.isinf(channel.samples).any() for channel in channels)


def test_a_monitor_record_gives_its_leads_without_pleth_or_respiration(data):
    recording = open_recording(data / "challenge2015/a103l.hea").section(0, 60)
    assert [channel.name for channel in recording.channels] == ["II", "V"]
