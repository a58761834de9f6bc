import com.sun.management.OperatingSystemMXBean;
import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Scanner;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import org.apache.inlong.common.msg.MsgType;
import org.apache.inlong.sdk.dataproxy.common.ProcessResult;
import org.apache.inlong.sdk.dataproxy.exception.ProxyEventException;
import org.apache.inlong.sdk.dataproxy.exception.ProxySdkException;
import org.apache.inlong.sdk.dataproxy.sender.BaseSender;
import org.apache.inlong.sdk.dataproxy.sender.MsgSendCallback;
import org.apache.inlong.sdk.dataproxy.sender.http.HttpEventInfo;
import org.apache.inlong.sdk.dataproxy.sender.http.HttpMsgSenderConfig;
import org.apache.inlong.sdk.dataproxy.sender.http.InLongHttpMsgSender;
import org.apache.inlong.sdk.dataproxy.sender.tcp.InLongTcpMsgSender;
import org.apache.inlong.sdk.dataproxy.sender.tcp.TcpEventInfo;
import org.apache.inlong.sdk.dataproxy.sender.tcp.TcpMsgSenderConfig;

/**
 * Drives the InLong Java SDK with the lines of a file. The settings are the system properties below.
 *
 * <pre>
 * Sdk send FILE CASE...   sends the file once a case, to the stream of that name; fails unless all is acknowledged
 * Sdk load FILE           for each count on its input, sends so many and prints its own cost as JSON
 * </pre>
 *
 * A case is {@code http}, or a message type and options joined by hyphens: {@code 7-sink-snappy-lf-aes}.
 * With {@code retry} a failed call is made again, which the SDK leaves to its caller.
 */
final class Sdk {
    private static final String MANAGER = "http://" + System.getProperty("manager", "127.0.0.1:8083");
    private static final String KEY_URL = System.getProperty("keyUrl", "http://127.0.0.1:8083/key");
    private static final String GROUP = System.getProperty("group", "default");
    private static final String LOAD_STREAM = System.getProperty("stream", "default");
    private static final int RECORDS_A_CALL = Integer.getInteger("batch", 400);
    private static final long PAUSE_MS = Long.getLong("pauseMs", 0);
    private static final Duration LIMIT = Duration.ofSeconds(Long.getLong("limitSeconds", 120));
    private static final int CALLS_IN_FLIGHT = Integer.getInteger("window", 32);

    private Sdk() {}

    public static void main(String[] args) throws Exception {
        // The SDK's threads would keep a failed run alive.
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> fail(error));
        Thread watchdog = new Thread(() -> {
            pause(LIMIT.toMillis());
            fail(new IOException("not finished after " + LIMIT));
        });
        watchdog.start();

        List<byte[]> records = Files.readAllLines(Path.of(args[1]), StandardCharsets.ISO_8859_1).stream()
                .map(line -> line.getBytes(StandardCharsets.ISO_8859_1))
                .toList();
        switch (args[0]) {
            case "send" -> {
                for (String name : List.of(args).subList(2, args.length)) {
                    send(name, records);
                }
            }
            case "load" -> load(records);
            default -> throw new IllegalArgumentException("unknown mode " + args[0]);
        }
        System.exit(0);
    }

    private static void send(String name, List<byte[]> records) throws ProxySdkException, ProxyEventException {
        List<String> options = List.of(name.split("-"));
        BaseSender sender = start(name.equals("http")
                ? new InLongHttpMsgSender(new HttpMsgSenderConfig(MANAGER, GROUP))
                : new InLongTcpMsgSender(tcpConfig(options)));
        ProcessResult result = new ProcessResult();
        for (int first = 0; first < records.size(); first += RECORDS_A_CALL) {
            List<byte[]> call = records.subList(first, Math.min(first + RECORDS_A_CALL, records.size()));
            long now = System.currentTimeMillis();
            if (sender instanceof InLongHttpMsgSender http) {
                List<String> lines = call.stream().map(line -> new String(line, StandardCharsets.UTF_8)).toList();
                check(http.syncSendMessage(new HttpEventInfo(GROUP, name, now, lines), result), result);
            } else if (sender instanceof InLongTcpMsgSender tcp) {
                TcpEventInfo event = new TcpEventInfo(GROUP, name, now, null, call);
                while (!(options.contains("sink")
                        ? tcp.sendMsgWithSinkAck(event, result)
                        : tcp.sendMessage(event, result))) {
                    check(options.contains("retry"), result);
                    pause(100);
                }
            }
            pause(PAUSE_MS);
        }
        sender.close();
    }

    private static TcpMsgSenderConfig tcpConfig(List<String> options) throws ProxySdkException {
        TcpMsgSenderConfig config = new TcpMsgSenderConfig(MANAGER, GROUP);
        config.setSdkMsgType(MsgType.valueOf(Integer.parseInt(options.get(0))));
        config.setEnableDataCompress(options.contains("snappy"));
        config.setSeparateEventByLF(options.contains("lf"));
        config.setNettyWorkerThreadNum(1);
        // Long enough for a SINK_ACK to sit out a broker's restart.
        if (!options.contains("retry")) {
            config.setRequestTimeoutMs(LIMIT.toMillis());
        }
        if (options.contains("aes")) {
            config.setRptAuthzAndEncryptInfo(false, true, "user", null, KEY_URL);
        }
        return config;
    }

    private static <S extends BaseSender> S start(S sender) {
        ProcessResult result = new ProcessResult();
        check(sender.start(result), result);
        // `start` returns before the first connection is up.
        while (sender.getActiveNodeCnt() == 0) {
            pause(10);
        }
        return sender;
    }

    private static void load(List<byte[]> records) throws Exception {
        List<List<byte[]>> calls = new ArrayList<>();
        for (int first = 0; first < records.size(); first += RECORDS_A_CALL) {
            List<byte[]> call = new ArrayList<>();
            for (int index = first; index < first + RECORDS_A_CALL; index++) {
                call.add(records.get(index % records.size()));
            }
            calls.add(call);
        }
        InLongTcpMsgSender sender = start(new InLongTcpMsgSender(tcpConfig(List.of("7", "snappy"))));
        var system = ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);
        var counts = new Scanner(System.in, StandardCharsets.UTF_8);
        while (counts.hasNextLong()) {
            long cpuBefore = system.getProcessCpuTime();
            cycle(sender, calls, counts.nextLong() / RECORDS_A_CALL);
            System.out.printf(Locale.ROOT, "{\"cpu_seconds\":%f,\"peak_rss_bytes\":%d}%n",
                    (system.getProcessCpuTime() - cpuBefore) / 1e9, peakRss());
        }
    }

    /** Returns once {@code total} calls are acknowledged. */
    private static void cycle(InLongTcpMsgSender sender, List<List<byte[]>> calls, long total)
            throws ProxyEventException, InterruptedException {
        Semaphore window = new Semaphore(CALLS_IN_FLIGHT);
        MsgSendCallback release = new MsgSendCallback() {
            @Override
            public void onMessageAck(ProcessResult result) {
                check(result.isSuccess(), result);
                window.release();
            }

            @Override
            public void onException(Throwable error) {
                fail(error);
            }
        };
        ProcessResult result = new ProcessResult();
        for (long index = 0; index < total; index++) {
            // Sleeping only on a full window, until half of it is free, saves a wake-up a call.
            if (!window.tryAcquire()) {
                window.acquire(CALLS_IN_FLIGHT / 2 + 1);
                window.release(CALLS_IN_FLIGHT / 2);
            }
            List<byte[]> call = calls.get((int) (index % calls.size()));
            TcpEventInfo event = new TcpEventInfo(GROUP, LOAD_STREAM, System.currentTimeMillis(), null, call);
            while (!sender.asyncSendMessage(event, release, result)) {
                check(isUnwritable(result), result);
                TimeUnit.MICROSECONDS.sleep(100);
            }
        }
        window.acquire(CALLS_IN_FLIGHT);
    }

    /** The SDK's only backpressure: it refuses a call while its socket's queue is over the high-water mark. */
    private static boolean isUnwritable(ProcessResult result) {
        return result.getErrCode() == 83 || result.getErrCode() == 113;
    }

    private static long peakRss() throws IOException {
        return Files.readAllLines(Path.of("/proc/self/status")).stream()
                .filter(line -> line.startsWith("VmHWM:"))
                .mapToLong(line -> Long.parseLong(line.replaceAll("\\D", "")) << 10)
                .sum();
    }

    private static void pause(long millis) {
        try {
            Thread.sleep(millis);
        } catch (InterruptedException error) {
            fail(error);
        }
    }

    private static void check(boolean succeeded, ProcessResult result) {
        if (!succeeded) {
            fail(new IOException(result.toString()));
        }
    }

    private static void fail(Throwable error) {
        error.printStackTrace();
        Runtime.getRuntime().halt(1);
    }
}
