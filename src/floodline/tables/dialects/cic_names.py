"""How the releases of CICFlowMeter spell their columns."""

from floodline.measure.flow_schema import FLAG_NAMES
from floodline.tables.dialects.dialect import spellings
from floodline.tabular.header import words

_STATISTICS = ("mean", "std", "max", "min")


def _of_side(side: str, word: str) -> str:
    return f"""
    {side}_packets: total {side} packets, total {word} packets, tot {side} pkts, total {side} packet
    {side}_bytes: total length of {side} packets, totlen {side} pkts, total length of {side} packet
    {side}_bytes: {side} packets length total
    {side}_pps: {side} packets/s, {side} pkts/s
    {side}_iat_total: {side} iat total, {side} iat tot
    {side}_psh_count: {side} psh flags; {side}_urg_count: {side} urg flags; {side}_rst_count: {side} rst flags
    {side}_header_bytes: {side} header length, {side} header len
    {side}_header_min: min seg size {word}, {side} seg size min
    {side}_data_packets: act data pkt {side}, {side} act data pkts, {side} act data packets
    {side}_first_window: init win bytes {word}, init {side} win byts, {side} init win bytes
    {side}_first_window: init {side} win bytes
    {side}_segment_mean: avg {side} segment size, {side} seg size avg, {side} segment size avg
    {side}_bulk_bytes: {side} avg bytes/bulk, {side} byts/b avg, {side} bytes/bulk avg
    {side}_bulk_packets: {side} avg packets/bulk, {side} pkts/b avg, {side} packet/bulk avg
    {side}_bulk_rate: {side} avg bulk rate, {side} blk rate avg, {side} bulk rate avg
    {side}_subflow_packets: subflow {side} packets, subflow {side} pkts
    {side}_subflow_bytes: subflow {side} bytes, subflow {side} byts
    """ + "".join(
        f"{side}_length_{of}: {side} packet length {of}, {side} pkt len {of}; {side}_iat_{of};"
        for of in _STATISTICS
    )


COLUMNS = spellings(
    """
    source: source ip, src ip; source_port: source port, src port
    destination: destination ip, dst ip; destination_port: destination port, dst port
    time: timestamp; protocol; duration: flow duration; label; down_up_ratio; icmp_type; icmp_code
    bytes_per_second: flow bytes/s, flow byts/s; pps: flow packets/s, flow pkts/s
    length_variance: packet length variance, pkt len var
    average_size: average packet size, pkt size avg, avg packet size
    cwr_count: cwe flag count
    """
    + _of_side("fwd", "forward")
    + _of_side("bwd", "backward")
    + "".join(f"{flag}_count: {flag} flag count, {flag} flag cnt;" for flag in FLAG_NAMES)
    + "".join(
        f"length_{of}: {of} packet length, packet length {of}, pkt len {of};"
        f"iat_{of}: flow iat {of}; active_{of}; idle_{of};"
        for of in _STATISTICS
    )
)

# The MachineLearningCVE files of CICIDS2017.
HEADER_2017 = words(
    """destination_port duration fwd_packets bwd_packets fwd_bytes bwd_bytes fwd_length_max fwd_length_min
    fwd_length_mean fwd_length_std bwd_length_max bwd_length_min bwd_length_mean bwd_length_std
    bytes_per_second pps iat_mean iat_std iat_max iat_min fwd_iat_total fwd_iat_mean fwd_iat_std fwd_iat_max
    fwd_iat_min bwd_iat_total bwd_iat_mean bwd_iat_std bwd_iat_max bwd_iat_min fwd_psh_count bwd_psh_count
    fwd_urg_count bwd_urg_count fwd_header_bytes bwd_header_bytes fwd_pps bwd_pps length_min length_max
    length_mean length_std length_variance fin_count syn_count rst_count psh_count ack_count urg_count
    cwr_count ece_count down_up_ratio average_size fwd_segment_mean bwd_segment_mean fwd_header_bytes
    fwd_bulk_bytes fwd_bulk_packets fwd_bulk_rate bwd_bulk_bytes bwd_bulk_packets bwd_bulk_rate
    fwd_subflow_packets fwd_subflow_bytes bwd_subflow_packets bwd_subflow_bytes fwd_first_window
    bwd_first_window fwd_data_packets fwd_header_min active_mean active_std active_max active_min idle_mean
    idle_std idle_max idle_min label"""
)
