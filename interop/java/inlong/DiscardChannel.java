import org.apache.flume.Event;
import org.apache.flume.Transaction;
import org.apache.flume.channel.AbstractChannel;
import org.apache.inlong.dataproxy.config.ConfigManager;

/** A channel that drops every event, so that a benchmark sees the cost of DataProxy's source alone. */
public final class DiscardChannel extends AbstractChannel implements Transaction {
    @Override
    public synchronized void start() {
        // A sink would say this; until then the source refuses everything.
        ConfigManager.getInstance().setMqClusterReady();
        super.start();
    }

    @Override
    public void put(Event event) {}

    @Override
    public Event take() {
        return null;
    }

    @Override
    public Transaction getTransaction() {
        return this;
    }

    @Override
    public void begin() {}

    @Override
    public void commit() {}

    @Override
    public void rollback() {}

    @Override
    public void close() {}
}
