import java.io.BufferedOutputStream;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.nio.charset.StandardCharsets;
import java.util.Base64;
import java.util.Iterator;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.inlong.common.msg.InLongMsg;

/** Turns the output of {@code Topic dump} into lines of {@code GROUP STREAM RECORD} with InLong's own reader. */
final class ReadValues {
    private ReadValues() {}

    public static void main(String[] args) throws IOException {
        try (var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
                OutputStream out = new BufferedOutputStream(System.out)) {
            for (String line = in.readLine(); line != null; line = in.readLine()) {
                InLongMsg value = InLongMsg.parseFrom(Base64.getDecoder().decode(line.split("\t")[1]));
                for (String attributes : value.getAttrs()) {
                    byte[] prefix = prefix(attributes);
                    for (Iterator<byte[]> records = value.getIterator(attributes); records.hasNext(); ) {
                        print(out, prefix, records.next());
                    }
                }
            }
        }
    }

    /** Fails on a repeated key and on a missing data time, as InLong Sort does. */
    private static byte[] prefix(String attributes) throws IOException {
        Map<String, String> pairs = Stream.of(attributes.split("&"))
                .map(pair -> pair.split("=", 2))
                .collect(Collectors.toMap(pair -> pair[0], pair -> pair[1]));
        if (!pairs.containsKey("dt")) {
            throw new IOException("no data time in " + attributes);
        }
        return (pairs.get("groupId") + " " + pairs.get("streamId") + " ").getBytes(StandardCharsets.UTF_8);
    }

    /** The reader returns an LF-joined body whole, so each of its lines gets the prefix. */
    private static void print(OutputStream out, byte[] prefix, byte[] record) throws IOException {
        out.write(prefix);
        for (byte value : record) {
            out.write(value);
            if (value == '\n') {
                out.write(prefix);
            }
        }
        out.write('\n');
    }
}
